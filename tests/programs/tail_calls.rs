// Calls the standard library through the GOT. There, Display for str tail-calls pad().
use std::fmt::{Display, Formatter, Result, Write};

struct Account(String);

impl Display for Account {
    #[inline(never)]
    fn fmt(&self, out: &mut Formatter) -> Result {
        Display::fmt(self.0.as_str(), out)?;
        out.write_char('.')
    }
}

fn main() {
    let account = Account("x".repeat(10000));
    let mut text = String::new();
    for _ in 0..20000 {
        text.clear();
        write!(text, "{:.9000}", account).unwrap();
    }
    assert_eq!(text.len(), 9001);
}
