//! A comparison of builds in each format. `wording` has the sentences and the rows that the formats share.

mod html;
mod json;
mod text;
mod wording;

pub use self::html::{STYLE, page, step_summary};
pub use self::json::{json, json_of_grown};
pub use self::text::{summary, text};
