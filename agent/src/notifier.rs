//! How a task tells the agent's loop what has happened, without knowing the loop.

use std::sync::Arc;

use tokio::sync::mpsc;

/// Sends events of one task's own type. The events of all tasks share one queue, and so keep their order.
pub struct Notifier<E>(Arc<dyn Fn(E) + Send + Sync>);

impl<E> Clone for Notifier<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E: 'static> Notifier<E> {
    /// `wrap` turns each event into one of the queue's.
    pub fn new<Q: Send + 'static>(queue: &mpsc::UnboundedSender<Q>, wrap: fn(E) -> Q) -> Self {
        let queue = queue.clone();
        // The queue closes only when the process ends.
        Self(Arc::new(move |event| drop(queue.send(wrap(event)))))
    }

    pub fn send(&self, event: E) {
        (self.0)(event);
    }
}
