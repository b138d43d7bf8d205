//! `ramjob check` and `ramjob run --compress`, on the output of the real nvcc, clang and icpx.

mod archs;
mod builds;
mod compress;
mod damage;
mod listing;
mod losses;
mod oracle;
mod releases;
mod specimens;
mod wheels;
