//! Tests as users write them, most of which end badly on purpose. The cluster tests run each as a
//! child process, and meet it at its pauses.

mod attribute;
mod confinement;
mod driver;
mod ends;
mod escapes;
mod faults;
mod flaky;
mod interposer;
mod names;
mod newest;
mod production;
mod programs;
mod readme;
mod resources;
mod room;
mod script;
mod secrets;
mod sharing;
mod tables;
mod threads;
mod undos;
mod uploads;
mod uses;
mod verdicts;
mod waits;
