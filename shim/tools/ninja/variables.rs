//! The variables of one scope of a manifest.
//!
//! A `subninja` inherits every variable of the file that names it. A manifest may have thousands of each, so the
//! scopes share those variables rather than copy them.

use std::collections::HashMap;
use std::mem;
use std::rc::Rc;

type Values = HashMap<String, String>;

#[derive(Default)]
pub struct ScopeVariables {
    /// Oldest first. Each layer is less than half as large as the one before, so there are few.
    shared: Vec<Rc<Values>>,
    /// The variables that have been set since the last `subninja`.
    own: Values,
}

impl ScopeVariables {
    pub fn get(&self, name: &str) -> Option<&str> {
        let shared = || self.shared.iter().rev().find_map(|layer| layer.get(name));
        self.own.get(name).or_else(shared).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.own.insert(name.to_owned(), value);
    }

    /// The variables with which an inner scope begins. Neither scope sees what the other sets afterwards.
    pub fn for_inner_scope(&mut self) -> Self {
        let mut newest = mem::take(&mut self.own);
        while let Some(layer) = self.shared.pop_if(|layer| layer.len() <= 2 * newest.len()) {
            let mut merged = Rc::unwrap_or_clone(layer);
            merged.extend(newest);
            newest = merged;
        }
        self.shared.extend((!newest.is_empty()).then(|| Rc::new(newest)));
        Self { shared: self.shared.clone(), own: Values::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scope_keeps_its_own_values_and_few_are_copied() {
        let (mut outer, mut scopes) = (ScopeVariables::default(), Vec::new());
        for number in 0..1000 {
            outer.set(&format!("flags{number}"), number.to_string());
            outer.set("latest", number.to_string());
            scopes.push(outer.for_inner_scope());
        }
        scopes[5].set("flags3", "changed".into());

        let values = ["latest", "flags3", "flags5", "flags6"].map(|name| scopes[5].get(name));
        assert_eq!(values, [Some("5"), Some("changed"), Some("5"), None]);
        assert_eq!([outer.get("flags3"), outer.get("latest")], [Some("3"), Some("999")]);
        let layers = scopes.iter().flat_map(|scope| &scope.shared);
        let sizes: HashMap<_, _> = layers.map(|layer| (Rc::as_ptr(layer), layer.len())).collect();
        // A copy for each scope would make half a million.
        assert!(sizes.values().sum::<usize>() < 20_000);
    }
}
