//! Runs work that is too long for a repaint. One thread runs at a time, and the next starts on whatever is asked by
//! then.

use std::sync::mpsc::{self, Receiver, TryRecvError};

pub(crate) struct Worker<Question, Answer> {
    running: Option<(Question, Receiver<Answer>)>,
    latest: Option<(Question, Answer)>,
}

impl<Question, Answer> Default for Worker<Question, Answer> {
    fn default() -> Self {
        Self { running: None, latest: None }
    }
}

impl<Question: PartialEq, Answer: Send + 'static> Worker<Question, Answer> {
    /// Asks for an answer, which the caller does in each repaint. `prepare` gathers what the work needs, and is called
    /// only if the work starts.
    pub(crate) fn ask<Work>(&mut self, context: &egui::Context, question: Question, prepare: impl FnOnce() -> Work)
    where
        Work: FnOnce() -> Answer + Send + 'static,
    {
        match self.running.as_ref().map(|(_, answer)| answer.try_recv()) {
            Some(Err(TryRecvError::Empty)) => return,
            Some(Ok(answer)) => self.latest = self.running.take().map(|(asked, _)| (asked, answer)),
            _ => self.running = None,
        }
        if self.latest.as_ref().is_none_or(|(asked, _)| *asked != question) {
            let (work, context, (sender, answer)) = (prepare(), context.clone(), mpsc::channel());
            std::thread::spawn(move || {
                tegralens_client::priority::lower();
                drop(sender.send(work()));
                context.request_repaint();
            });
            self.running = Some((question, answer));
        }
    }

    /// The newest answer, which may be to an earlier question.
    pub(crate) fn latest(&self) -> Option<&(Question, Answer)> {
        self.latest.as_ref()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.is_some()
    }
}
