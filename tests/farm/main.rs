//! Many packages at once, by every route, and the examples of a wheel farm.

mod bottlenecks;
mod conda;
mod examples;
mod packages;
mod routes;
