//! The checks of a finished graph, and what follows from its shape.

use std::time::Duration;

use foldhash::HashMap;

use super::node::{Edge, Node, Order, Tap};
use super::stage::{Role, Stage};
use crate::error::GraphError;

pub(crate) fn check_interval(interval: Duration) -> Result<(), GraphError> {
    if is_multiple(interval, Duration::from_millis(1)) {
        Ok(())
    } else {
        Err(GraphError::InvalidInterval(interval))
    }
}

pub(super) fn check_slides(stages: &[Stage], nodes: &[Node]) -> Result<(), GraphError> {
    for node in nodes {
        let operator = stages[node.stage].label();
        let mut slides = node.parents.iter().map(|edge| nodes[edge.node].slide);
        let Some(parent) = slides.next() else { continue };
        if let Some(other) = slides.find(|&other| other != parent) {
            return Err(GraphError::SlideMismatch { operator, left: parent, right: other });
        }
        let Some(window) = node.spec.window else { continue };
        if !is_multiple(window.length, parent) {
            return Err(GraphError::WindowNotMultiple { operator, window: window.length, parent });
        }
        if !is_multiple(window.slide, parent) {
            return Err(GraphError::SlideNotMultiple { operator, slide: window.slide, parent });
        }
    }
    Ok(())
}

fn is_multiple(a: Duration, b: Duration) -> bool {
    !a.is_zero() && a.as_nanos().is_multiple_of(b.as_nanos())
}

/// Walks up from the outputs. Returns each edge that reaches one, with the order that it must have.
pub(super) fn live_edges(
    stages: &[Stage],
    nodes: &[Node],
) -> Result<HashMap<Edge, Order>, GraphError> {
    let mut live = HashMap::<Edge, Order>::default();
    for (id, node) in nodes.iter().enumerate().rev() {
        let stage = &stages[node.stage];
        let order_at = |tap| live.get(&Edge { node: id, tap }).copied();
        let downstream = match stage.role {
            Role::Output => Some(Order::Any),
            _ => [Tap::Main, Tap::Side, Tap::Early, Tap::BadRecords]
                .into_iter()
                .filter_map(order_at)
                .max(),
        };
        let Some(downstream) = downstream else { continue };
        let wants_bad_records = node.spec.bad_records.is_some_and(|options| options.are_wanted);
        if wants_bad_records && order_at(Tap::BadRecords).is_none() {
            return Err(stage.invalid("its `bad_records()` reach no output, and would be lost"));
        }
        // Even a node that gathers its input passes its late records on as they come.
        let passed_on = if node.spec.keeps_order { Some(downstream) } else { order_at(Tap::Side) };
        let needed = input_order(node, passed_on.unwrap_or(Order::Any));
        for &parent in &node.parents {
            let order = live.entry(parent).or_insert(Order::Any);
            *order = needed.max(*order);
        }
    }
    if live.is_empty() { Err(GraphError::NoOutput) } else { Ok(live) }
}

/// The order that a node's input must have, if what it passes on must have the order `passed_on`.
fn input_order(node: &Node, passed_on: Order) -> Order {
    let spec = &node.spec;
    let order = spec.needs.max(passed_on);
    // The records of one new key may have had any keys before.
    if spec.routes_by_key && order == Order::PerKey { Order::Total } else { order }
}
