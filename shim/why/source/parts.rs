//! Dividing a source into *parts*: its `#include` lines, and its declarations outside of any class or function.

use std::iter::Peekable;
use std::ops::Range;

use memchr::memmem;

use super::tokens::{SourceToken, TokenKind, tokens};

/// Words that are followed by brackets, but name no function.
const NO_FUNCTIONS: &[&str] = &[
    "__attribute__", "__declspec", "__launch_bounds__", "alignas", "decltype", "noexcept", "requires",
    "sizeof", "static_assert", "__typeof__", "operator",
];
/// The suffixes of the files that a unity file includes.
const SOURCE_SUFFIXES: &[&str] = &["c", "cc", "cpp", "cxx", "c++", "cu", "hip", "m", "mm"];
const CLASS_KEYS: &[&str] = &["class", "struct", "union", "enum"];

pub struct SourcePart {
    pub bytes: Range<usize>,
    pub kind: PartKind,
    /// The text that closes the namespaces and conditionals which are open after the part.
    pub closing: String,
}

pub enum PartKind {
    /// With what follows the `#include`, such as `<regex>`.
    Include(String),
    /// With the name that it defines, if that is compiled only where it is used: a template, a class or an inline
    /// function.
    Declaration(Option<String>),
}

impl SourcePart {
    pub fn is_include(&self) -> bool {
        matches!(self.kind, PartKind::Include(_))
    }

    /// The name between the quotes or angle brackets of an `#include`.
    pub fn included(&self) -> Option<&str> {
        let PartKind::Include(spelling) = &self.kind else { return None };
        spelling.strip_prefix(['"', '<'])?.strip_suffix(['"', '>'])
    }

    /// [`Self::included`], if that is a source and no header.
    pub fn included_source(&self) -> Option<&str> {
        let is_a_source = |name: &&str| {
            name.rsplit_once('.')
                .is_some_and(|(_, suffix)| SOURCE_SUFFIXES.contains(&&*suffix.to_lowercase()))
        };
        self.included().filter(is_a_source)
    }
}

pub fn parts_of(text: &[u8]) -> Vec<SourcePart> {
    let mut reader = PartReader { text, ..PartReader::default() };
    let mut tokens = tokens(text).peekable();
    while let Some(token) = tokens.next() {
        if token.kind == TokenKind::Directive {
            reader.take_directive(token);
        } else if !reader.take_block_macro(token, &mut tokens) {
            reader.take(token, tokens.peek());
        }
    }
    reader.finish();
    reader.parts
}

enum OpenBlock {
    /// An `#if`, with the nesting before it. Each of its branches starts from that nesting.
    Conditional(Nesting),
    /// A namespace or the like, with the text that closes it.
    Scope(String),
}

/// How many brackets of the present declaration are open.
#[derive(Clone, Copy, Default, PartialEq)]
struct Nesting {
    braces: usize,
    parentheses: usize,
}

#[derive(Default)]
struct PartReader<'a> {
    text: &'a [u8],
    parts: Vec<SourcePart>,
    open: Vec<OpenBlock>,
    nesting: Nesting,
    /// The tokens of the present declaration, without what is inside its brackets.
    head: Vec<SourceToken<'a>>,
}

impl<'a> PartReader<'a> {
    fn take_directive(&mut self, directive: SourceToken<'a>) {
        let Some(word) = tokens(&directive.text[1..]).next() else { return };
        let conditional = self.open.iter().rposition(|block| matches!(block, OpenBlock::Conditional(_)));
        match (word.text, conditional) {
            (b"if" | b"ifdef" | b"ifndef", _) => self.open.push(OpenBlock::Conditional(self.nesting)),
            (b"else" | b"elif" | b"elifdef" | b"elifndef", Some(at)) => {
                self.open.truncate(at + 1);
                if let OpenBlock::Conditional(before) = self.open[at] {
                    self.nesting = before;
                }
            }
            (b"endif", Some(at)) => drop(self.open.remove(at)),
            (b"include" | b"import", _) if self.nesting == Nesting::default() => {
                self.finish();
                let rest = String::from_utf8_lossy(&directive.text[1 + word.end()..]);
                let rest = rest.trim();
                let end = rest
                    .match_indices(['"', '>'])
                    .find(|&(at, _)| at > 0)
                    .map_or(rest.len(), |(at, _)| at + 1);
                self.add(directive.start..directive.end(), PartKind::Include(rest[..end].to_owned()));
            }
            _ => {}
        }
    }

    /// Takes a macro that opens or closes a namespace, such as `FMT_BEGIN_NAMESPACE`, with its arguments. Returns
    /// `false` for any other token.
    fn take_block_macro(
        &mut self,
        token: SourceToken<'a>,
        rest: &mut Peekable<impl Iterator<Item = SourceToken<'a>>>,
    ) -> bool {
        if !self.head.is_empty() || !is_macro(&token) {
            return false;
        }
        let (name, closer) = (token.to_text(), token.to_text().replace("BEGIN", "END"));
        let closes =
            matches!(self.open.last(), Some(OpenBlock::Scope(text)) if text.split('(').next() == Some(&name));
        let opens = closer != name && memmem::find(&self.text[token.end()..], closer.as_bytes()).is_some();
        if !opens && !closes {
            return false;
        }
        let has_arguments = rest.peek().is_some_and(|next| next.is("(") && next.start == token.end());
        let end = has_arguments.then(|| rest.find(|next| next.is(")"))).flatten().unwrap_or(token).end();
        if closes {
            self.open.pop();
        } else {
            self.open.push(OpenBlock::Scope(closer + &String::from_utf8_lossy(&self.text[token.end()..end])));
        }
        true
    }

    fn take(&mut self, token: SourceToken<'a>, next: Option<&SourceToken<'a>>) {
        let was_outside = self.nesting == Nesting::default();
        match token.text {
            b"{" if was_outside && self.opens_a_scope() => {
                self.head.clear();
                return self.open.push(OpenBlock::Scope("}".into()));
            }
            b"}" if self.nesting.braces == 0 => {
                self.nesting = Nesting::default();
                self.finish();
                let scope = self.open.iter().rposition(|block| matches!(block, OpenBlock::Scope(_)));
                return drop(scope.map(|at| self.open.remove(at)));
            }
            b";" if self.head.is_empty() => return,
            b"{" => self.nesting.braces += 1,
            b"}" => self.nesting.braces -= 1,
            b"(" => self.nesting.parentheses += 1,
            b")" => self.nesting.parentheses = self.nesting.parentheses.saturating_sub(1),
            _ => {}
        }
        let is_outside = self.nesting == Nesting::default();
        if was_outside || is_outside {
            self.head.push(token);
        }
        if is_outside && self.has_ended(token, next) {
            self.finish();
        }
    }

    fn opens_a_scope(&self) -> bool {
        match &self.head[..] {
            [first, language] if first.is("extern") => language.kind == TokenKind::Literal,
            [only] if only.is("export") => true,
            head => head.iter().any(|token| token.is("namespace")),
        }
    }

    fn has_ended(&self, last: SourceToken<'a>, next: Option<&SourceToken<'a>>) -> bool {
        let Some(next) = next else { return true };
        match last.text {
            b";" => true,
            // A function's body ends its declaration, but a class's or an initialiser's does not.
            b"}" => {
                let is_a_class = || {
                    self.head.iter().take(3).any(|token| token.is_any(CLASS_KEYS))
                        && !self.head.iter().any(|token| token.is("("))
                };
                !next.is_any(&[";", ",", "{", "(", ".", ">", "catch"]) && !is_a_class()
            }
            // A macro may stand for a whole declaration, with its semicolon.
            b")" => {
                self.head.len() == 3
                    && is_macro(&self.head[0])
                    && next.starts_a_line
                    && next.kind != TokenKind::Sign
            }
            _ => false,
        }
    }

    /// Ends the present declaration, if one has begun.
    fn finish(&mut self) {
        if let (Some(first), Some(last)) = (self.head.first(), self.head.last()) {
            self.add(first.start..last.end(), PartKind::Declaration(defined_name(&self.head)));
        }
        self.head.clear();
    }

    fn add(&mut self, bytes: Range<usize>, kind: PartKind) {
        let closers = self.open.iter().rev().flat_map(|block| match block {
            OpenBlock::Conditional(_) => ["\n", "#endif"],
            OpenBlock::Scope(closer) => ["\n", closer],
        });
        self.parts.push(SourcePart { bytes, kind, closing: closers.chain(["\n"]).collect() });
    }
}

fn is_macro(token: &SourceToken<'_>) -> bool {
    token.kind == TokenKind::Name && !token.text.iter().any(u8::is_ascii_lowercase)
}

/// See [`PartKind::Declaration`].
fn defined_name(head: &[SourceToken<'_>]) -> Option<String> {
    let has = |texts: &[&str]| head.iter().any(|token| token.is_any(texts));
    let is_alias = has(&["typedef", "using"]) && has(&["<"]);
    let is_deferred = has(&["template", "inline", "__inline__", "constexpr", "static"]) || has(CLASS_KEYS);
    if !(is_alias || (is_deferred && has(&["{", "="]))) {
        return None;
    }
    let mut depth = 0_usize;
    let is_outside_angles = |token: &&SourceToken<'_>| {
        depth = (depth + usize::from(token.is("<"))).saturating_sub(token.is(">").into());
        depth == 0 && !token.is(">")
    };
    let words: Vec<_> = head.iter().filter(is_outside_angles).collect();
    // The name comes just before the parameters, the base classes, the body or the value.
    let is_the_name = |at: &usize| {
        let sign_after = |offset: usize| words.get(at + offset).map(|token| token.text);
        let is_last = match sign_after(1) {
            Some(b":") => sign_after(2) != Some(b":"),
            Some(b"(" | b"{" | b"=" | b";" | b"[" | b"final") => true,
            _ => false,
        };
        is_last && words[*at].kind == TokenKind::Name && !words[*at].is_any(NO_FUNCTIONS)
    };
    let at = (0..words.len()).find(is_the_name)?;
    // A member that is defined outside of its class has no name of its own.
    let is_a_member = words[..at]
        .last()
        .is_some_and(|before| before.is_any(&[":", "~"]) && before.end() == words[at].start);
    let is_keyword =
        words[at].is_any(CLASS_KEYS) || words[at].is_any(&["const", "void", "int", "bool", "auto"]);
    (!is_a_member && !is_keyword).then(|| words[at].to_text())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_cut_between_its_declarations() {
        let text = "#include <a.h> // why\r\n#if A\n#  include \"b.h\"\n#endif\nnamespace x::y {\n/* } */\n\
            struct S { int f() { return '}'; } } s;\nS::S() : a{1'0}, b{2} {\n#include \"in.def\"\n}\n}\n\
            LIB_BEGIN_NAMESPACE(z)\nMAKE(1)\nMAKE(2)\nLIB_END_NAMESPACE(z)\nauto r = R\"x(;})\")x\";\n";
        let found: Vec<_> = parts_of(text.as_bytes())
            .into_iter()
            .map(|part| (text[part.bytes].trim(), part.closing.trim().to_owned()))
            .collect();
        let expected = [
            ("#include <a.h> // why", ""),
            ("#  include \"b.h\"", "#endif"),
            ("struct S { int f() { return '}'; } } s;", "}"),
            ("S::S() : a{1'0}, b{2} {\n#include \"in.def\"\n}", "}"),
            ("MAKE(1)", "LIB_END_NAMESPACE(z)"),
            ("MAKE(2)", "LIB_END_NAMESPACE(z)"),
            ("auto r = R\"x(;})\")x\";", ""),
        ];
        assert_eq!(found, expected.map(|(part, closing)| (part, closing.to_owned())));
    }

    #[test]
    fn only_what_is_compiled_where_it_is_used_has_a_name() {
        for (text, name) in [
            ("template <class T = int> struct Box : std::vector<T> {};", Some("Box")),
            ("template <int N> __attribute__((global)) void kernel(float*) {}", Some("kernel")),
            ("typedef basic_regex<char> regex;", Some("regex")),
            ("inline std::string name() { return {}; }", Some("name")),
            ("template <class T> class Later;", None),
            ("template <class T> void Box<T>::fill() {}", None),
            ("int plain() { return 1; }", None),
        ] {
            let PartKind::Declaration(found) = &parts_of(text.as_bytes())[0].kind else { panic!("{text}") };
            assert_eq!(found.as_deref(), name, "{text}");
        }
    }
}
