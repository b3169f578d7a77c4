//! All inputs of all `event_time` nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use microbeat_clock::Time;

use super::input::{GoneIdle, Input, SourceStatus};
use super::track::Moment;
use crate::data::codec::CodecError;
use crate::graph::{NodeId, Plan};
use crate::leader::mailbox::Mailbox;
use crate::notice::{Notice, NoticeKind};
use crate::state::{Changes, NamedChanges, StateChanges};
use crate::worker::{Frontier, Partition, Sighting, StamperCutoff};

/// The name and the signature that this is stored under. Every graph has it, so a program may add
/// and remove `event_time` freely.
pub(in crate::leader) const EVENT_TIME: &str = "/event time";
const RUNNING_VIEW: &str = "running";

pub(in crate::leader) struct Watermarks {
    plan: Arc<Plan>,
    mailbox: Arc<Mailbox>,
    stampers: BTreeMap<NodeId, Stamper>,
    /// The job's time without its downtime, over all runs.
    running: Duration,
    /// The last batch for which sources were asked.
    moment: Moment,
    /// Removals for inputs that the program no longer has.
    leftovers: NamedChanges,
}

struct Stamper {
    disorder: Duration,
    /// By source, for those whose records reach it while they are read.
    direct: BTreeMap<NodeId, Input>,
    /// All records that reach it from behind a shuffle.
    shuffled: Option<Input>,
    /// The sources of those, unless they pass another `event_time` on the way, which follows them.
    unfollowed_sources: Vec<NodeId>,
}

impl Stamper {
    /// What the checkpoint knows it by.
    fn name(&self) -> &str {
        let mut inputs = self.direct.values().chain(&self.shuffled);
        &inputs.next().expect("a node has a source").view
    }

    fn inputs_mut(&mut self) -> impl Iterator<Item = &mut Input> {
        self.direct.values_mut().chain(&mut self.shuffled)
    }
}

impl Watermarks {
    pub(in crate::leader) fn new(plan: Arc<Plan>, mailbox: Arc<Mailbox>) -> Self {
        let mut stampers = BTreeMap::new();
        // An input is known by its source and its number there, which most changes leave alone.
        let mut counts = BTreeMap::<String, usize>::new();
        let mut view_for = |source: String| {
            let count = counts.entry(source.clone()).or_default();
            *count += 1;
            format!("{source} #{count}")
        };
        for (node, options) in plan.stampers() {
            let upstream = plan.upstream_of(node);
            let mut direct = BTreeMap::new();
            for source in upstream.direct_sources {
                let stage = plan.stage_of(source);
                let view = view_for(stage.name().to_owned());
                direct.insert(source, Input::new(view, stage.label(), options.idle_after));
            }
            let shuffled = upstream.shuffled_sources.first().map(|&source| {
                let view = view_for(format!("behind {}", plan.stage_of(source).name()));
                Input::new(view, plan.stage_of(node).label(), options.idle_after)
            });
            let is_followed = !upstream.shuffled_frontiers.is_empty();
            let unfollowed_sources =
                if is_followed { Vec::new() } else { upstream.shuffled_sources };
            let disorder = options.disorder;
            stampers.insert(node, Stamper { disorder, direct, shuffled, unfollowed_sources });
        }
        let moment = Moment { now: Time::MIN, opened: Duration::ZERO };
        Self {
            plan,
            mailbox,
            stampers,
            running: Duration::ZERO,
            moment,
            leftovers: NamedChanges::new(),
        }
    }

    /// Takes its own state out of `stored`. The partitions of a source that is new there are too.
    pub(in crate::leader) fn resume(
        &mut self,
        stored: &mut StateChanges,
    ) -> Result<(), CodecError> {
        let mut views = stored.remove(EVENT_TIME).unwrap_or_default();
        for ((), running) in views.remove(RUNNING_VIEW).unwrap_or_default().decode()? {
            self.running = running;
        }
        for (&node, stamper) in &mut self.stampers {
            let has_run = |source: NodeId| stored.contains_key(self.plan.stage_of(source).name());
            let direct = stamper.direct.iter_mut().filter(|(source, _)| has_run(**source));
            let any_has_run = self.plan.sources_of(node).into_iter().any(has_run);
            let shuffled = if any_has_run { stamper.shuffled.as_mut() } else { None };
            for input in direct.map(|(_, input)| input).chain(shuffled) {
                input.load(&views.remove(&input.view).unwrap_or_default())?;
            }
        }
        for (view, entries) in views {
            for entry in entries.entries() {
                self.leftovers.entry(view.clone()).or_default().remove_encoded(entry?.key);
            }
        }
        Ok(())
    }

    /// The input by which `source` should keep its partitions in step, if it has event times.
    fn pacing_input(&self, source: NodeId) -> Option<(NodeId, &Input)> {
        self.stampers.iter().find_map(|(&node, stamper)| Some((node, stamper.direct.get(&source)?)))
    }

    /// The `event_time` node that `source` keeps its partitions in step by.
    pub(in crate::leader) fn pacing_stamper(&self, source: NodeId) -> Option<NodeId> {
        self.pacing_input(source).map(|(node, _)| node)
    }

    /// The latest time in each partition of `source` that is being followed.
    pub(in crate::leader) fn reached(&self, source: NodeId) -> Vec<(u64, Time)> {
        self.pacing_input(source).into_iter().flat_map(|(_, input)| input.reached()).collect()
    }

    /// The latest time in one partition, or [`Time::MIN`] if none is known.
    pub(in crate::leader) fn reached_in(&self, partition: Partition) -> Time {
        match self.pacing_input(partition.source) {
            Some((_, input)) => input.reached_in(partition.id),
            None => Time::MIN,
        }
    }

    pub(in crate::leader) fn see(&mut self, sighting: &Sighting) {
        let stamper = self.stampers.get_mut(&sighting.stamper).expect("only live nodes report");
        let input = match sighting.partition {
            Some(partition) => stamper.direct.get_mut(&partition.source),
            None => stamper.shuffled.as_mut(),
        };
        input.expect("the plan knows each way to the node").see(sighting);
    }

    /// Whether a record that was late at `node` was within the disorder of its own partition, which
    /// can only be if that partition was idle or is new.
    pub(in crate::leader) fn was_not_waited_for(
        &self,
        node: NodeId,
        partition: Partition,
        time: Time,
    ) -> bool {
        for earlier in self.plan.frontiers_of(node) {
            if let Some(stamper) = self.stampers.get(&earlier)
                && let Some(input) = stamper.direct.get(&partition.source)
                && input
                    .held_at(partition.id)
                    .is_none_or(|latest| time >= latest - stamper.disorder)
            {
                return true;
            }
        }
        false
    }

    pub(in crate::leader) fn open_batch(&mut self) {
        for input in self.stampers.values_mut().flat_map(Stamper::inputs_mut) {
            input.open_batch();
        }
    }

    /// Begins the cutoff of a batch for which sources were asked, and that has lasted for `length`.
    pub(in crate::leader) fn begin_cutoff(&mut self, now: Time, length: Duration) {
        self.moment = Moment { now, opened: self.running };
        self.running = self.running.saturating_add(length);
    }

    /// Takes in what the batch has had from `source`.
    pub(in crate::leader) fn settle_source(&mut self, source: NodeId, status: &SourceStatus<'_>) {
        for (&node, stamper) in &mut self.stampers {
            if let Some(input) = stamper.direct.get_mut(&source) {
                let gone_idle = input.settle(Some(status), self.moment, self.running);
                announce(&self.mailbox, &self.plan.stage_of(node).label(), &gone_idle);
            }
        }
    }

    /// Takes in a batch of this `length` that is run again. Checkpoint format 1 has not `logged` what
    /// each node was told at first.
    pub(in crate::leader) fn settle_replay(
        &mut self,
        length: Duration,
        logged: Option<&BTreeMap<String, StamperCutoff>>,
    ) {
        // The clock has moved on, and the input from the downtime is still to be read.
        self.begin_cutoff(Time::MIN, length);
        for stamper in self.stampers.values_mut() {
            let original = logged.and_then(|logged| logged.get(stamper.name()));
            let trusted = original.map_or(Time::MAX, |original| original.direct.latest);
            for input in stamper.direct.values_mut() {
                input.settle_replay(self.moment, trusted);
            }
        }
    }

    /// Takes in what the batch has had from behind shuffles, which is known once it has closed.
    pub(in crate::leader) fn settle_shuffled(&mut self) {
        for (&node, stamper) in &mut self.stampers {
            if let Some(input) = &mut stamper.shuffled {
                let gone_idle = input.settle(None, self.moment, self.running);
                // Results of an earlier operator may be rare, and it holds the watermark between them.
                if !stamper.unfollowed_sources.is_empty() {
                    announce(&self.mailbox, &self.plan.stage_of(node).label(), &gone_idle);
                }
            }
        }
    }

    /// What to tell each `event_time` node, with the name that the checkpoint knows it by.
    pub(in crate::leader) fn stamper_cutoffs(
        &self,
        waiting_partitions: impl Fn(NodeId) -> usize,
        name_of: impl Fn(Partition) -> Option<String>,
    ) -> impl Iterator<Item = (NodeId, &str, StamperCutoff)> {
        self.stampers.iter().map(move |(&node, stamper)| {
            let mut direct = Frontier::NONE;
            for (&source, input) in &stamper.direct {
                direct.merge(&input.frontier(self.running, |id| name_of(Partition { source, id })));
            }
            let waiting: usize =
                stamper.unfollowed_sources.iter().map(|&source| waiting_partitions(source)).sum();
            let cutoff = StamperCutoff {
                direct,
                shuffled: stamper
                    .shuffled
                    .as_ref()
                    .map(|input| input.frontier(self.running, |_| None)),
                is_backlog_mixed: waiting > 1,
            };
            (node, stamper.name(), cutoff)
        })
    }

    /// Adds what has changed to `changes`. Silence alone is no change, so that an idle job writes
    /// nothing: the running time is saved only along with something else.
    pub(in crate::leader) fn save(
        &mut self,
        changes: &mut StateChanges,
        is_durable: bool,
    ) -> Result<(), CodecError> {
        let mut views = std::mem::take(&mut self.leftovers);
        for input in self.stampers.values_mut().flat_map(Stamper::inputs_mut) {
            let changed = input.take_changes(is_durable)?;
            if !changed.is_empty() {
                views.entry(input.view.clone()).or_default().append(changed);
            }
        }
        let has_changes = !views.is_empty() || !changes.is_empty();
        if has_changes && !self.stampers.is_empty() {
            let mut running = Changes::default();
            running.put(&(), &self.running)?;
            views.insert(RUNNING_VIEW.to_owned(), running);
        }
        if !views.is_empty() {
            changes.insert(EVENT_TIME.to_owned(), views);
        }
        Ok(())
    }
}

fn announce(mailbox: &Mailbox, operator: &str, gone_idle: &GoneIdle) {
    let message = match gone_idle.names.as_slice() {
        [] => return,
        [only] => format!("{only} has gone idle, and no longer holds the watermark back"),
        [first, others @ ..] => {
            format!(
                "{first} and {} more have gone idle, and no longer hold the watermark back",
                others.len()
            )
        }
    };
    let level = if gone_idle.is_unexpected { log::Level::Warn } else { log::Level::Info };
    mailbox.post(Notice::logged_at(level, operator, NoticeKind::WentIdle, message));
}
