//! Rewrites a pattern from RE2's syntax into the regex crate's.
//!
//! The two look alike, but differ in what they accept and in what `\w`, `{` or `[a&&b]` mean. So
//! nothing is passed through: each piece is read, and written again with its own flags.

type Result<T> = std::result::Result<T, &'static str>;

/// RE2's bound on a count, and on the product of nested counts.
const MAX_COUNT: u32 = 1000;
const NOTHING: &str = r"[^\x00-\x{10ffff}]";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

/// The pattern, whose groups have no names, and the name of each group.
pub fn translate(source: &str) -> Result<(String, Vec<Option<String>>)> {
    let mut translator = Translator { rest: source, ..Translator::default() };
    let mut repeated = false;
    while let Some(c) = translator.next() {
        let repetition = translator.repetition(c)?;
        match repetition {
            Some(_) if repeated => return Err("a repetition is itself repeated"),
            Some((min, max)) => translator.repeat(min, max)?,
            None => translator.piece(c)?,
        }
        repeated = repetition.is_some();
    }
    if !translator.enclosing.is_empty() {
        return Err("a ( is not closed");
    }
    Ok((translator.out, translator.names))
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    multi_line: bool,
    dot_all: bool,
    ungreedy: bool,
}

#[derive(Clone, Copy, Default)]
struct Group {
    /// Where it starts in the output.
    start: usize,
    flags: Flags,
    /// The largest product of nested counts so far.
    weight: u32,
}

/// What a repetition would apply to.
#[derive(Clone, Copy)]
struct Operand {
    start: usize,
    weight: u32,
    repeated: bool,
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a str,
    out: String,
    names: Vec<Option<String>>,
    group: Group,
    enclosing: Vec<Group>,
    operand: Option<Operand>,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let c = chars.next()?;
        self.rest = chars.as_str();
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Takes the text before `end`, and `end` too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end)?;
        Some(taken)
    }

    fn atom(&mut self, text: &str) {
        self.operand = Some(Operand { start: self.out.len(), weight: 1, repeated: false });
        self.out.push_str(text);
    }

    /// One character out of the items of a class.
    fn set(&mut self, items: &str) {
        let case = if self.group.flags.ignore_case { "i" } else { "" };
        self.atom(&format!("(?{case}:[{items}])"));
    }

    fn literal(&mut self, code: u32) {
        self.set(&range(code, code));
    }

    fn piece(&mut self, c: char) -> Result<()> {
        let flags = self.group.flags;
        match c {
            '(' => self.open()?,
            ')' => self.close()?,
            '[' => self.class()?,
            '\\' => self.escape()?,
            '|' => {
                self.out.push('|');
                self.operand = None;
            }
            '.' => self.atom(if flags.dot_all { "(?s:.)" } else { "." }),
            '^' => self.atom(if flags.multi_line { "(?m:^)" } else { "(?:^)" }),
            '$' => self.atom(if flags.multi_line { "(?m:$)" } else { "(?:$)" }),
            _ => self.literal(c.into()),
        }
        Ok(())
    }

    /// The bounds of the repetition that `c` starts. A brace that starts none is a literal.
    fn repetition(&mut self, c: char) -> Result<Option<(u32, Option<u32>)>> {
        let (min, max) = match c {
            '*' => (0, None),
            '+' => (1, None),
            '?' => (0, Some(1)),
            '{' => {
                let Some((min, max, rest)) = counts(self.rest) else { return Ok(None) };
                self.rest = rest;
                (min, max)
            }
            _ => return Ok(None),
        };
        if max.is_some_and(|max| max < min) {
            return Err("a repetition's counts are in the wrong order");
        }
        Ok(Some((min, max)))
    }

    fn repeat(&mut self, min: u32, max: Option<u32>) -> Result<()> {
        let operand = self.operand.ok_or("a repetition has nothing before it")?;
        let weight = operand.weight.saturating_mul(max.unwrap_or(min.max(1))).max(1);
        if weight > MAX_COUNT {
            return Err("something is repeated more than 1000 times");
        }
        if operand.repeated {
            self.out.insert_str(operand.start, "(?:");
            self.out.push(')');
        }
        let lazy = if self.eat("?") != self.group.flags.ungreedy { "?" } else { "" };
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        self.out.push_str(&format!("{{{min},{max}}}{lazy}"));
        self.operand = Some(Operand { weight, repeated: true, ..operand });
        self.group.weight = self.group.weight.max(weight);
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        let mut flags = self.group.flags;
        let opening = if self.rest.starts_with("?<=") || self.rest.starts_with("?<!") {
            return Err("look-behind is not supported");
        } else if self.eat("?P<") || self.eat("?<") {
            let name = self.until(">").filter(|name| {
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            });
            self.names.push(Some(name.ok_or("a group's name is not valid")?.into()));
            "("
        } else if self.eat("?") {
            if self.flags(&mut flags)? == ')' {
                self.group.flags = flags;
                return Ok(());
            }
            "(?:"
        } else {
            self.names.push(None);
            "("
        };
        self.enclosing.push(self.group);
        self.group = Group { start: self.out.len(), flags, weight: 1 };
        self.out.push_str(opening);
        self.operand = None;
        Ok(())
    }

    /// Reads what follows `(?`, and returns the `:` or `)` that ends it.
    fn flags(&mut self, flags: &mut Flags) -> Result<char> {
        let mut on = true;
        loop {
            match self.next() {
                Some('i') => flags.ignore_case = on,
                Some('m') => flags.multi_line = on,
                Some('s') => flags.dot_all = on,
                Some('U') => flags.ungreedy = on,
                Some('-') if on && !self.rest.starts_with([':', ')']) => on = false,
                Some(end @ (':' | ')')) => return Ok(end),
                _ => return Err("(? must start a named group or the flags i, m, s and U"),
            }
        }
    }

    fn close(&mut self) -> Result<()> {
        let Group { start, weight, .. } = self.group;
        self.group = self.enclosing.pop().ok_or("a ) closes nothing")?;
        self.group.weight = self.group.weight.max(weight);
        self.out.push(')');
        self.operand = Some(Operand { start, weight, repeated: false });
        Ok(())
    }

    fn escape(&mut self) -> Result<()> {
        if let Some(letter) = ["A", "z", "b", "B"].into_iter().find(|letter| self.eat(letter)) {
            self.atom(&format!(r"(?-u:\{letter})"));
        } else if self.eat("Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|c| self.literal(c.into()));
        } else if let Some(class) = self.escaped_class()? {
            self.set(&class);
        } else {
            let code = self.escaped_char()?;
            self.literal(code);
        }
        Ok(())
    }

    /// The class that follows a backslash, if one does.
    fn escaped_class(&mut self) -> Result<Option<String>> {
        let Some(letter) = self.rest.chars().next().filter(|&c| "dDsSwWpP".contains(c)) else {
            return Ok(None);
        };
        self.next();
        let mut negated = letter.is_uppercase();
        let items = match letter.to_ascii_lowercase() {
            'd' => "0-9".into(),
            's' => r"\t\n\f\r ".into(),
            'w' => "0-9A-Za-z_".into(),
            _ => {
                let name = if self.eat("{") {
                    negated ^= self.eat("^");
                    self.until("}").map(String::from)
                } else {
                    self.next().map(String::from)
                };
                name.and_then(|name| unicode_class(&name))
                    .ok_or(r"\p must name a Unicode category or script")?
            }
        };
        Ok(Some(format!("[{}{items}]", if negated { "^" } else { "" })))
    }

    /// The code point that follows a backslash.
    fn escaped_char(&mut self) -> Result<u32> {
        let octal = self.rest.bytes().take(3).take_while(|b| matches!(b, b'0'..=b'7')).count();
        // One digit alone would be a back-reference.
        let code = if octal > 1 || self.rest.starts_with('0') {
            self.take(octal).and_then(|digits| u32::from_str_radix(digits, 8).ok())
        } else {
            match self.next() {
                Some('x') => {
                    let digits = if self.eat("{") { self.until("}") } else { self.take(2) };
                    let digits = digits.filter(|digits| !digits.starts_with('+'));
                    digits.and_then(|digits| u32::from_str_radix(digits, 16).ok())
                }
                Some('a') => Some(0x07),
                Some('t') => Some(0x09),
                Some('n') => Some(0x0a),
                Some('v') => Some(0x0b),
                Some('f') => Some(0x0c),
                Some('r') => Some(0x0d),
                c => c.filter(|c| c.is_ascii() && !c.is_alphanumeric()).map(u32::from),
            }
        };
        code.filter(|&code| code <= char::MAX.into()).ok_or("an escape sequence is not valid")
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(bytes)?;
        Some(taken)
    }

    fn class(&mut self) -> Result<()> {
        let mut items = String::from(if self.eat("^") { "^" } else { "" });
        // The first item may be a literal `]`.
        loop {
            items.push_str(&self.class_item()?);
            if self.eat("]") {
                self.set(&items);
                return Ok(());
            }
        }
    }

    fn class_item(&mut self) -> Result<String> {
        let start = self.rest;
        if self.eat("[:")
            && let Some(name) = self.until(":]")
        {
            let known = POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name));
            return known.then(|| format!("[:{name}:]")).ok_or("a [:class:] is not known");
        }
        self.rest = start;
        if self.eat(r"\")
            && let Some(class) = self.escaped_class()?
        {
            return Ok(class);
        }
        self.rest = start;
        let low = self.class_char()?;
        let is_range = !self.rest.starts_with("-]") && self.eat("-");
        let high = if is_range { self.class_char()? } else { low };
        (low <= high).then(|| range(low, high)).ok_or("a range ends before it starts")
    }

    fn class_char(&mut self) -> Result<u32> {
        match self.next().ok_or("a [ is not closed")? {
            '\\' => self.escaped_char(),
            c => Ok(c.into()),
        }
    }
}

/// Reads `2}`, `2,}` or `2,5}`, and returns the rest.
fn counts(text: &str) -> Option<(u32, Option<u32>, &str)> {
    let (inner, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != ',')?);
    let count = |digits: &str| {
        let padded = digits.len() > 1 && digits.starts_with('0');
        let valid = !digits.is_empty() && !digits.contains(',') && !padded;
        valid.then(|| digits.parse().unwrap_or(u32::MAX))
    };
    let (min, max) = inner.split_once(',').unwrap_or((inner, inner));
    let max = if max.is_empty() { None } else { Some(count(max)?) };
    Some((count(min)?, max, rest.strip_prefix('}')?))
}

/// A class item, less the surrogates, which RE2 lets one name though no text holds them.
fn range(low: u32, high: u32) -> String {
    let low = if char::from_u32(low).is_some() { low } else { 0xe000 };
    let high = if char::from_u32(high).is_some() { high } else { 0xd7ff };
    if low > high { NOTHING.into() } else { format!(r"\x{{{low:x}}}-\x{{{high:x}}}") }
}

fn unicode_class(name: &str) -> Option<String> {
    if !name.chars().all(|c| c.is_ascii_alphabetic() || "_- ".contains(c)) {
        return None;
    }
    if name == "Cs" {
        return Some(NOTHING.into());
    }
    let classes = ["gc", "sc"].map(|property| format!(r"\p{{{property}={name}}}"));
    classes.into_iter().find(|class| regex_syntax::parse(class).is_ok())
}
