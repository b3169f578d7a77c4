//! The progress of all of a source's partitions, as surveys and readers change it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use microbeat_dstream::{BoxError, Changes, NoticeKind, SourceContext, Time};
use rdkafka::Offset;

use super::options::{SourceOptions, StartAt};
use super::progress::{Loss, Place, Progress};
use super::split::{ReadRange, Setback};
use super::survey::{SURVEY_TIMEOUT, Survey};
use crate::broker::Broker;
use crate::native::Isolation;
use crate::partition::{Position, TopicPartition};

/// A broker that has just started may not list a partition at once.
const DELETED_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Positions {
    pub(super) partitions: BTreeMap<TopicPartition, Progress>,
    /// The partitions that were deleted since the last save.
    deleted: Vec<TopicPartition>,
    /// Whether readers must be told anew where to read.
    pub(super) has_jumped: bool,
    last_survey_asked_at: Option<Instant>,
}

/// What is needed to act on a survey.
pub(super) struct Surroundings<'a> {
    pub(super) options: &'a SourceOptions,
    pub(super) context: &'a SourceContext,
    pub(super) broker: &'a Broker,
    /// Whether splits are on their way, which may yet move positions.
    pub(super) is_reading: bool,
}

impl Positions {
    pub(super) fn restore(saved: Option<&Changes>) -> Result<Self, BoxError> {
        let mut positions = Self { has_jumped: true, ..Self::default() };
        for (partition, place) in saved.map(Changes::decode).transpose()?.unwrap_or_default() {
            positions
                .partitions
                .insert(partition, Progress { saved: Some(place), ..Progress::new(place) });
        }
        Ok(positions)
    }

    pub(super) fn save(&mut self, changes: &mut Changes) -> Result<(), BoxError> {
        for partition in self.deleted.drain(..) {
            changes.remove(&partition)?;
        }
        for (partition, progress) in &mut self.partitions {
            if progress.saved.replace(progress.place) != Some(progress.place) {
                changes.put(partition, &progress.place)?;
            }
        }
        Ok(())
    }

    /// Places a source that no checkpoint knows. A partition that is left out begins at its oldest record.
    pub(super) fn begin(
        &mut self,
        survey: &Survey,
        around: &Surroundings<'_>,
    ) -> Result<(), BoxError> {
        let start_at = &around.options.start_at;
        let mut places = BTreeMap::new();
        if let StartAt::Offsets(given) = start_at {
            for (pair, &next) in given {
                let partition = TopicPartition::from(pair.clone());
                if !survey.extents.contains_key(&partition) {
                    return Err(
                        format!("an offset was given for {partition}, which is not read").into()
                    );
                }
                places.insert(partition, Place::Offset(next));
            }
        } else if !around.context.is_durable() {
            let of_group = around.broker.committed(survey.extents.keys());
            for (partition, committed) in
                of_group.map_err(|error| around.broker.no_answer(error))?
            {
                places.insert(partition, Place::At(committed.position));
            }
        }
        if places.is_empty() {
            for (partition, extent) in &survey.extents {
                let place = match (start_at, extent) {
                    (StartAt::Earliest | StartAt::Offsets(_), _) => Place::Oldest,
                    (StartAt::Latest, Some(extent)) => Place::Offset(extent.last_stable),
                    (StartAt::Latest, None) => Place::From { time: SystemTime::now().into() },
                    (&StartAt::Time(time), _) => Place::From { time },
                };
                places.insert(partition.clone(), place);
            }
        }
        self.partitions =
            places.into_iter().map(|(key, place)| (key, Progress::new(place))).collect();
        Ok(())
    }

    pub(super) fn has_unreachable(&self) -> bool {
        self.partitions.values().any(|progress| !progress.is_reachable)
    }

    pub(super) fn advance(&mut self, range: &ReadRange) {
        if let Some(progress) = self.partitions.get_mut(&range.partition())
            && progress.position().is_some_and(|position| position.next == range.from)
        {
            progress.place = Place::At(range.end());
            progress.moved_at = Some(Instant::now());
        }
    }

    /// The next survey says whether anything is lost.
    pub(super) fn note_setback(&mut self, partition: &TopicPartition, setback: Setback) {
        self.has_jumped = true;
        let Some(progress) = self.partitions.get_mut(partition) else { return };
        match setback {
            Setback::Truncated { end } => progress.truncated_at = Some(end),
            Setback::OutOfRange if progress.is_past_the_end => {
                progress.truncated_at = progress.extent.map(|extent| extent.high_watermark);
            }
            Setback::OutOfRange | Setback::Damaged => {}
        }
        progress.is_reachable = false;
    }

    pub(super) fn apply(
        &mut self,
        survey: Survey,
        around: &Surroundings<'_>,
    ) -> Result<(), BoxError> {
        if self.last_survey_asked_at > Some(survey.asked_at) {
            return Ok(());
        }
        self.last_survey_asked_at = Some(survey.asked_at);
        self.forget_deleted(&survey, around)?;
        for (partition, extent) in survey.extents {
            let progress = self
                .partitions
                .entry(partition.clone())
                .or_insert_with(|| Progress::new(Place::Oldest));
            progress.is_reachable = extent.is_some();
            let Some(extent) = extent else { continue };
            progress.extent = Some(extent);
            if progress.place == Place::Oldest {
                progress.jump_to(extent.oldest);
                self.has_jumped = true;
            } else if (progress.moved_at <= Some(survey.asked_at)
                || progress.truncated_at.is_some())
                && let Some(loss) = progress.check(&partition, extent)
            {
                self.has_jumped = true;
                // Readers may yet bring what they had fetched before it was deleted.
                if around.is_reading {
                    progress.is_reachable = false;
                } else {
                    accept(&loss, around)?;
                    progress.jump_to(loss.resume_at);
                }
            }
        }
        self.look_up_times(around.broker);
        Ok(())
    }

    fn look_up_times(&mut self, broker: &Broker) {
        let mut by_time = BTreeMap::<Time, Vec<TopicPartition>>::new();
        for (partition, progress) in &self.partitions {
            if let Place::From { time } = progress.place
                && progress.is_reachable
            {
                by_time.entry(time).or_default().push(partition.clone());
            }
        }
        for (time, partitions) in by_time {
            let at = Offset::Offset(time.as_millis().max(0));
            for (partition, found) in
                broker.look_up(&partitions, at, Isolation::Committed, SURVEY_TIMEOUT)
            {
                let progress = self.partitions.get_mut(&partition).expect("it was asked for");
                let extent = progress.extent.expect("it is reachable");
                // A partition with no record that late begins at its end.
                progress.jump_to(if found < 0 { extent.last_stable } else { found });
                self.has_jumped = true;
            }
        }
    }

    fn forget_deleted(
        &mut self,
        survey: &Survey,
        around: &Surroundings<'_>,
    ) -> Result<(), BoxError> {
        let deleted = self.partitions.extract_if(.., |partition, progress| {
            if survey.extents.contains_key(partition) {
                progress.missing_since = None;
                return false;
            }
            progress.is_reachable = false;
            let since = *progress.missing_since.get_or_insert(survey.asked_at);
            survey.asked_at.saturating_duration_since(since) > DELETED_AFTER
        });
        for (partition, progress) in deleted {
            let unread = progress.unread();
            let Position { next, .. } = progress.position().unwrap_or(Position::at(0));
            let problem =
                format!("{partition} was deleted at offset {next}, with {unread} offsets unread");
            let is_loss = unread > 0 || around.options.topics.has_name(&partition.topic);
            if is_loss && !around.options.skip_lost_offsets {
                return Err(
                    format!("{problem}. To go on without it, use `skip_lost_offsets`").into()
                );
            }
            around.context.notify(NoticeKind::InputSkipped, problem);
            self.deleted.push(partition);
            self.has_jumped = true;
        }
        Ok(())
    }
}

/// Gives a notice, or fails if the program does not allow the loss.
fn accept(loss: &Loss, around: &Surroundings<'_>) -> Result<(), BoxError> {
    let Loss { problem, consequence, resume_at } = loss;
    if !around.options.skip_lost_offsets {
        let advice =
            format!("To go on from {resume_at} and accept the loss, use `skip_lost_offsets`");
        return Err(format!("{problem}. {advice}").into());
    }
    let message = format!("{problem}: {consequence}, and reading goes on from {resume_at}");
    around.context.notify(NoticeKind::InputSkipped, message);
    Ok(())
}
