//! Everything that reads the event log: the summary, the gate, the live view and the reports.

mod compare;
mod damage;
mod figures;
mod gate;
mod github;
mod page;
mod run;
mod status;
mod story;
mod terminal;
mod trace;
