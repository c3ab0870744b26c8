//! SQL statements in a form that both databases accept.

/// A statement's text, with a `?` for each value.
#[derive(Clone, Debug, Default)]
pub struct Sql {
    text: String,
    pub values: Vec<Value>,
}

/// A parameter. The databases spell the operators for `OneOf` and `Matches` differently, so their
/// `?` stands for the operator too.
#[derive(Clone, Debug)]
pub enum Value {
    Integer(i64),
    Text(String),
    /// `column ?` is true if the column equals one of these strings.
    OneOf(Vec<String>),
    /// `column ?` is true if the column matches this pattern, in which `*` is any text.
    Matches(String),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl Sql {
    pub fn new(text: &str, values: impl IntoIterator<Item = Value>) -> Self {
        Self { text: text.to_owned(), values: values.into_iter().collect() }
    }

    pub fn push(&mut self, text: &str, values: impl IntoIterator<Item = Value>) {
        self.text.push(' ');
        self.text.push_str(text);
        self.values.extend(values);
    }

    pub fn append(&mut self, other: Self) {
        self.push(&other.text, other.values);
    }

    /// The final text. `placeholder` is given each value's number, counted from 1, and the value.
    pub fn text(&self, placeholder: impl Fn(usize, &Value) -> String) -> String {
        let mut text = String::new();
        for (index, part) in self.text.split('?').enumerate() {
            text += part;
            if let Some(value) = self.values.get(index) {
                text += &placeholder(index + 1, value);
            }
        }
        text
    }
}
