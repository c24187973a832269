//! The positional parameters of a table function.

use std::fmt;

/// The type and name of a parameter.
#[derive(Clone, Copy, Debug)]
pub enum Parameter {
    Table(&'static str),
    /// A constant expression.
    Value(&'static str),
}

impl Parameter {
    pub fn name(self) -> &'static str {
        let (Self::Table(name) | Self::Value(name)) = self;
        name
    }
}

#[derive(Debug)]
pub struct Signature {
    pub parameters: &'static [Parameter],
    /// The number of leading parameters that a call must supply.
    pub required_count: usize,
}

impl Signature {
    /// Whether the argument called `name`, or the unnamed one at `position`, is a table.
    pub fn is_table(&self, position: usize, name: Option<&str>) -> bool {
        let parameter = match name {
            Some(name) => self.parameters.iter().find(|parameter| parameter.name() == name),
            None => self.parameters.get(position),
        };
        matches!(parameter, Some(Parameter::Table(_)))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.parameters.iter().map(|parameter| parameter.name()).collect();
        let (required, optional) = names.split_at(self.required_count);
        f.write_str(&required.join(", "))?;
        optional.iter().try_for_each(|name| write!(f, " [, {name}]"))
    }
}
