//! A program written against the first release of this library. It must go on compiling and passing as it is.
//!
//! `items` names every public item of that release, with its type. `behaviour` drives the ones that have
//! become adapters. Do not edit either to make a change pass: mend `src/compat`.

mod behaviour;
mod items;
