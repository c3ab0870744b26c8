//! Statements that both databases take.

/// Text with a `?` for each value.
#[derive(Clone, Debug, Default)]
pub struct Sql {
    text: String,
    pub values: Vec<Value>,
}

/// The two databases spell the last two differently, so their `?` also stands for the operator.
#[derive(Clone, Debug)]
pub enum Value {
    Integer(i64),
    Text(String),
    /// `column ?` holds if the column is one of these.
    OneOf(Vec<String>),
    /// `column ?` holds if the column fits this, in which `*` is any text.
    Fits(String),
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

    /// `placeholder` is given each value with its number, from 1.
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
