//! The scheduler, driven through simulated builds and by hand.

mod attention;
mod bound;
mod chains;
mod compiles;
mod gpu_pools;
mod gpus;
mod history;
mod properties;
mod race;
mod routes;
mod scopes;
mod stalls;
mod staying_alive;
mod steps;
mod threads;
mod turns;
mod workloads;
