//! Parses what stands between a macro's parentheses.

use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, LitStr, Pat, Result, Token, parenthesized, parse_quote};

#[derive(Default)]
pub(crate) struct Arguments {
    pub(crate) phase: Option<Expr>,
    pub(crate) chunk: Option<Expr>,
    pub(crate) when: Option<Expr>,
    pub(crate) stream: Option<Expr>,
    pub(crate) each: Option<(Pat, Expr)>,
    pub(crate) fields: Vec<(Ident, Expr)>,
}

impl Arguments {
    /// `phase = .., fields(..), stream = .., chunk = .., when = ..`
    pub(crate) fn named(input: ParseStream) -> Result<Self> {
        let mut arguments = Self::default();
        comma_separated(input, |input| arguments.parse_named(input))?;
        if arguments.chunk.is_some()
            && let Some(phase) = &arguments.phase
        {
            return Err(Error::new_spanned(phase, "a chunk's phase is always `chunk.total`; remove `phase`"));
        }
        if arguments.chunk.is_none()
            && let Some(when) = &arguments.when
        {
            return Err(Error::new_spanned(when, "`when` needs `chunk = <members>`"));
        }
        Ok(arguments)
    }

    /// `"phase", name, name = .., stream = ..`
    pub(crate) fn after_phase(input: ParseStream) -> Result<Self> {
        let phase = positional(input, "expected a phase, such as \"indexer.topk\"")?;
        Self { phase: Some(phase), ..Self::default() }.with_flat_fields(input)
    }

    pub(crate) fn of_note(input: ParseStream) -> Result<Self> {
        let arguments = Self::after_phase(input)?;
        match &arguments.stream {
            Some(stream) => Err(Error::new_spanned(stream, "a note has no time, so it takes no `stream`")),
            None => Ok(arguments),
        }
    }

    /// `members, name = .., stream = ..`
    pub(crate) fn after_members(input: ParseStream) -> Result<Self> {
        let members =
            positional(input, "expected the chunk's members, such as `[Member::prefill(id, 0, 512)]`")?;
        Self { chunk: Some(members), ..Self::default() }.with_flat_fields(input)
    }

    /// `for pattern in items,` if there is a note for each, then as `named`.
    pub(crate) fn of_notes(input: ParseStream) -> Result<Self> {
        let mut each = None;
        if input.parse::<Option<Token![for]>>()?.is_some() {
            let pattern = Pat::parse_single(input)?;
            input.parse::<Token![in]>()?;
            each = Some((pattern, input.parse()?));
            input.parse::<Token![,]>()?;
        }
        let mut arguments = Self { each, ..Self::default() };
        comma_separated(input, |input| arguments.parse_named(input))?;
        Ok(arguments)
    }

    pub(crate) fn with_default_phase(mut self, function: &Ident) -> Self {
        let name = LitStr::new(&function.unraw().to_string(), function.span());
        self.phase.get_or_insert_with(|| parse_quote!(#name));
        self
    }

    fn parse_named(&mut self, input: ParseStream) -> Result<()> {
        const EXPECTED: &str =
            "expected `phase = \"..\"`, `fields(..)`, `stream = ..`, `chunk = ..` or `when = ..`";
        let key: Ident = input.parse().map_err(|error| Error::new(error.span(), EXPECTED))?;
        let slot = match key.to_string().as_str() {
            "phase" => &mut self.phase,
            "stream" => &mut self.stream,
            "chunk" => &mut self.chunk,
            "when" => &mut self.when,
            "fields" => {
                let list;
                parenthesized!(list in input);
                return comma_separated(&list, |list| self.add_field(field(list)?));
            }
            _ => return Err(Error::new(key.span(), format!("unknown argument `{key}`; {EXPECTED}"))),
        };
        input.parse::<Token![=]>()?;
        set_once(slot, &key, input.parse()?)
    }

    fn with_flat_fields(mut self, input: ParseStream) -> Result<Self> {
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        comma_separated(input, |input| match field(input)? {
            (name, value) if name == "stream" => set_once(&mut self.stream, &name, value),
            field => self.add_field(field),
        })?;
        Ok(self)
    }

    fn add_field(&mut self, (name, value): (Ident, Expr)) -> Result<()> {
        if self.fields.iter().any(|(other, _)| other.unraw() == name.unraw()) {
            return Err(given_twice(&name));
        }
        self.fields.push((name, value));
        Ok(())
    }
}

fn positional(input: ParseStream, expected: &str) -> Result<Expr> {
    match input.parse() {
        Ok(Expr::Assign(assignment)) => Err(Error::new_spanned(assignment, expected)),
        parsed => parsed.map_err(|error| Error::new(error.span(), expected)),
    }
}

fn field(input: ParseStream) -> Result<(Ident, Expr)> {
    const EXPECTED: &str = "expected a field: `name` or `name = value`";
    let name = Ident::parse_any(input).map_err(|error| Error::new(error.span(), EXPECTED))?;
    if input.parse::<Option<Token![=]>>()?.is_some() {
        return Ok((name, input.parse()?));
    }
    match syn::parse2(quote::quote!(#name)) {
        Ok(variable) if input.is_empty() || input.peek(Token![,]) => Ok((name, variable)),
        _ => Err(Error::new(name.span(), EXPECTED)),
    }
}

fn comma_separated(input: ParseStream, mut item: impl FnMut(ParseStream) -> Result<()>) -> Result<()> {
    while !input.is_empty() {
        item(input)?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(())
}

fn set_once(slot: &mut Option<Expr>, key: &Ident, value: Expr) -> Result<()> {
    if slot.is_some() {
        return Err(given_twice(key));
    }
    *slot = Some(value);
    Ok(())
}

fn given_twice(name: &Ident) -> Error {
    Error::new(name.span(), format!("`{name}` is given twice; remove one"))
}
