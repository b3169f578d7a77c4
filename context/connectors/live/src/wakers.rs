use std::task::{Context, Waker};

/// The tasks that wait for a change.
#[derive(Default)]
pub(crate) struct Wakers(Vec<Waker>);

impl Wakers {
    pub(crate) fn add(&mut self, task: &Context<'_>) {
        if !self.0.iter().any(|waker| waker.will_wake(task.waker())) {
            self.0.push(task.waker().clone());
        }
    }

    /// Call it with no lock held, since a task may run at once.
    pub(crate) fn wake(self) {
        self.0.into_iter().for_each(Waker::wake);
    }
}
