//! Builds a case's steps through the public API.

use std::collections::HashMap;

use microbeat::prelude::*;

use crate::case::{Record, Step};
use crate::functions::{self, pack};

#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) by_id: HashMap<String, DStream<Record>>,
    snapshots: HashMap<String, DStream<Record>>,
}

fn labelled(label: &'static str, values: DStream<i64>) -> DStream<Record> {
    values.map(move |value| (label.into(), value))
}

fn counts_by_value(counts: DStream<(Record, u64)>) -> DStream<Record> {
    counts.map(|((k, v), n)| (format!("{k}:{v}").into(), n as i64))
}

impl Streams {
    pub(crate) fn get(&self, id: &str) -> Result<DStream<Record>, BoxError> {
        Ok(self.by_id.get(id).ok_or_else(|| format!("unknown stream {id:?}"))?.clone())
    }

    pub(crate) fn add(&mut self, step: &Step) -> Result<(), BoxError> {
        let of = self.get(&step.of)?;
        // Only a step with two parents has this one, and only such a step may fail for its lack.
        let with = self.get(&step.with);
        let name = step.function.as_str();
        let id = &step.id;
        let window = Duration::from_millis(step.window_ms);
        let slide = step.slide_ms.map_or(of.slide_duration(), Duration::from_millis);
        let inverse = step.inverse.as_deref().map(functions::reducer).transpose()?;
        let or_absent = |side: Option<i64>| side.unwrap_or(99);
        let mut stream = match step.op.as_str() {
            "map" => of.map(functions::mapper(name)?),
            "flat_map" => of.flat_map(functions::expander(name)?),
            "map_partitions" => {
                let expand = functions::expander(name)?;
                of.map_partitions(move |records| records.into_iter().flat_map(expand))
            }
            "filter" => of.filter(functions::predicate(name)?),
            "map_values" => of.map_values(functions::value_mapper(name)?),
            "flat_map_values" => of.flat_map_values(functions::value_expander(name)?),
            "repartition" => of.repartition(step.partitions),
            "union" => of.union(&with?),
            "count" => labelled("count", of.count().map(|n| n as i64)),
            "count_by_value" => counts_by_value(of.count_by_value()),
            "reduce" => labelled("all", of.map(|(_, v)| v).reduce(functions::reducer(name)?)),
            "transform" => {
                let transform = functions::transformer(name)?;
                of.transform(move |time, batch| transform(time, batch, Vec::new()))
            }
            "transform_with" => of.transform_with(&with?, functions::transformer(name)?),
            "reduce_by_key" => of.reduce_by_key(functions::reducer(name)?),
            "group_by_key" => of.group_by_key().map_values(functions::fold(name)?),
            "combine_by_key" if name == "sum_and_count" => of
                .combine_by_key(
                    |v| (v, 1),
                    |(sum, n), v| (sum + v, n + 1),
                    |a, b| (a.0 + b.0, a.1 + b.1),
                )
                .map_values(|(sum, n)| pack(sum, n)),
            "cogroup" => {
                let fold = functions::fold(name)?;
                of.cogroup(&with?).map_values(move |(l, r)| pack(fold(l), fold(r)))
            }
            "join" => of.join(&with?).map_values(|(l, r)| pack(l, r)),
            "left_outer_join" => {
                of.left_outer_join(&with?).map_values(move |(l, r)| pack(l, or_absent(r)))
            }
            "right_outer_join" => {
                of.right_outer_join(&with?).map_values(move |(l, r)| pack(or_absent(l), r))
            }
            "full_outer_join" => of
                .full_outer_join(&with?)
                .map_values(move |(l, r)| pack(or_absent(l), or_absent(r))),
            "window" => of.window(window, slide).named(id),
            "group_by_key_and_window" => of
                .group_by_key_and_window(window, slide)
                .named(id)
                .map_values(functions::fold(name)?),
            "count_by_value_and_window" => {
                counts_by_value(of.count_by_value_and_window(window, slide).named(id))
            }
            "count_by_window" => {
                labelled("count", of.count_by_window(window, slide).named(id).map(|n| n as i64))
            }
            "reduce_by_key_and_window" => {
                let reduce = functions::reducer(name)?;
                let reduced = match inverse {
                    Some(inverse) => {
                        of.reduce_by_key_and_window_with_inverse(reduce, inverse, window, slide)
                    }
                    None => of.reduce_by_key_and_window(reduce, window, slide),
                };
                reduced.named(id)
            }
            "reduce_by_window" => {
                let values = of.map(|(_, v)| v);
                let reduce = functions::reducer(name)?;
                let reduced = match inverse {
                    Some(inverse) => {
                        values.reduce_by_window_with_inverse(reduce, inverse, window, slide)
                    }
                    None => values.reduce_by_window(reduce, window, slide),
                };
                labelled("all", reduced.named(id))
            }
            "update_state_by_key" => {
                let update = functions::updater(name)?;
                let state = of.update_state_by_key(move |_, values, state| {
                    update(&values, state.unwrap_or(0))
                });
                state.initial_state(step.initial.clone()).named(id).into()
            }
            "map_with_state" => self.map_with_state(&of, step)?,
            "state_snapshots" => {
                self.snapshots.get(&step.of).ok_or("snapshots need a `map_with_state`")?.clone()
            }
            op => return Err(format!("unknown operator {op:?}").into()),
        };
        if let Some(filter) = &step.filter {
            stream = stream.filter(functions::predicate(filter)?);
        }
        self.by_id.insert(id.clone(), stream);
        Ok(())
    }

    fn map_with_state(
        &mut self,
        of: &DStream<Record>,
        step: &Step,
    ) -> Result<DStream<Record>, BoxError> {
        let map = functions::state_mapper(&step.function)?;
        let mut mapped = of.map_with_state(move |key, value, state| match value {
            Some(value) => Some((key.clone(), map(value, state)?)),
            None => Some((format!("{key}!").into(), *state.get()?)),
        });
        if let Some(timeout) = step.timeout_ms {
            mapped = mapped.timeout(Duration::from_millis(timeout));
        }
        self.snapshots.insert(step.id.clone(), mapped.state_snapshots());
        Ok(mapped.initial_state(step.initial.clone()).named(&step.id).into())
    }
}
