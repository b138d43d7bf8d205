//! Everything that reads the event log: the summary, the gate, the live view and the reports.

mod compare;
mod critical_path;
mod damage;
mod figures;
mod gate;
mod github;
mod one_figure;
mod page;
mod run;
mod several;
mod status;
mod story;
mod terminal;
mod trace;
