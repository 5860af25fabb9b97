//! The macros of `trace-runtime`, which re-exports them. Their expansions name that crate.
//!
//! `arguments` parses a macro's arguments, and `probe` makes the expression that opens a span. For an
//! attribute, `function` finds the block that does the work, and `body` puts the probe into it.

#![warn(missing_docs)]

mod arguments;
mod body;
mod function;
mod probe;

use arguments::Arguments;
use body::Action;
use proc_macro::TokenStream;
use quote::quote;
use syn::parse::{ParseStream, Parser};

/// Times every call of a function, and changes nothing else about it.
///
/// | Argument | Meaning |
/// |---|---|
/// | `phase = "indexer.topk"` | The row's phase. The default is the function's name. |
/// | `fields(layer, k = self.k)` | Fields, evaluated at entry, and only if the call is recorded. |
/// | `stream = self.stream` | The CUDA stream to time on. The default is the parent span's. |
/// | `chunk = batch.members()` | Opens a chunk for the whole call, instead of a span. |
/// | `when = !dummy_run` | With `chunk`: opens it only if this is true. |
///
/// An `Err` or a panic marks the row failed. So does a `return Ok(..)` that stands inside another
/// macro, where this one cannot see it.
///
/// # Panics
///
/// In strict mode the function panics with `bound exceeded` if unfinished spans fill the queue.
#[proc_macro_attribute]
pub fn trace_execution(arguments: TokenStream, item: TokenStream) -> TokenStream {
    function::instrument(item.into(), |name| {
        let arguments = Arguments::named.parse(arguments)?;
        Ok(Action::Hold(match arguments.chunk {
            Some(_) => probe::chunk(&arguments),
            None => probe::span(&arguments.with_default_phase(name), quote!(open_span)),
        }))
    })
    .into()
}

/// Opens a span and returns its guard: `span!("indexer.topk", layer, k = 2048, stream = stream)`.
///
/// Fields are evaluated only if the span is recorded.
///
/// # Panics
///
/// In strict mode, with `bound exceeded`, if unfinished spans fill the queue.
#[proc_macro]
pub fn span(input: TokenStream) -> TokenStream {
    expand(input, Arguments::after_phase, |arguments| {
        let probe = probe::span(arguments, quote!(open_span));
        quote!(#probe.into_span())
    })
}

/// Like [`span!`], but returns `Err(BoundExceeded)` where that would panic.
#[proc_macro]
pub fn try_span(input: TokenStream) -> TokenStream {
    expand(input, Arguments::after_phase, |arguments| {
        let probe = probe::span(arguments, quote!(try_open_span));
        quote!(#probe.map(::trace_runtime::__private::Probe::into_span))
    })
}

/// Writes a row with fields and no time: `note!("cache.evict", blocks = 3)`.
#[proc_macro]
pub fn note(input: TokenStream) -> TokenStream {
    expand(input, Arguments::of_note, |arguments| probe::span(arguments, quote!(note)))
}

/// Opens a chunk and returns its guard: `chunk!(members, stream = stream, graph_mode = "NONE")`.
///
/// Nothing is evaluated unless there is a recorder.
#[proc_macro]
pub fn chunk(input: TokenStream) -> TokenStream {
    expand(input, Arguments::after_members, |arguments| {
        let probe = probe::chunk(arguments);
        quote!(#probe.into_chunk())
    })
}

/// For overlays: a span around a call or a range of statements.
#[doc(hidden)]
#[proc_macro]
pub fn span_probe(input: TokenStream) -> TokenStream {
    expand(input, Arguments::named, |arguments| probe::span(arguments, quote!(open_span)))
}

/// For overlays: a chunk around a call, or in a `chunk_slot`.
#[doc(hidden)]
#[proc_macro]
pub fn chunk_probe(input: TokenStream) -> TokenStream {
    expand(input, Arguments::named, probe::chunk)
}

/// For overlays: declares the named variable, which holds a chunk that opens later in the function.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn chunk_slot(name: TokenStream, item: TokenStream) -> TokenStream {
    function::instrument(item.into(), |_| syn::parse(name).map(Action::Slot)).into()
}

/// For overlays: writes notes from the function's `result`.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn note_result(arguments: TokenStream, item: TokenStream) -> TokenStream {
    function::instrument(item.into(), |_| {
        let arguments = Arguments::of_notes.parse(arguments)?;
        Ok(Action::Inspect(probe::notes(&arguments)))
    })
    .into()
}

/// For overlays: writes notes from the variables in scope.
#[doc(hidden)]
#[proc_macro]
pub fn notes(input: TokenStream) -> TokenStream {
    expand(input, Arguments::of_notes, probe::notes)
}

fn expand(
    input: TokenStream,
    parse: fn(ParseStream) -> syn::Result<Arguments>,
    build: impl FnOnce(&Arguments) -> proc_macro2::TokenStream,
) -> TokenStream {
    match parse.parse(input) {
        Ok(arguments) => build(&arguments).into(),
        Err(error) => error.into_compile_error().into(),
    }
}
