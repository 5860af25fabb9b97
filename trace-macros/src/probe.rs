//! The expressions that open a span or a chunk, or write a note.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit, LitStr};

use crate::arguments::Arguments;

/// A variable that the user's code cannot see or shadow.
pub(crate) fn hidden(name: &str) -> Ident {
    Ident::new(&format!("__prefill_trace_{name}"), Span::mixed_site())
}

/// Points errors at the user's tokens, while paths resolve as in this crate's edition.
fn at(tokens: &impl Spanned) -> Span {
    Span::mixed_site().located_at(tokens.span())
}

/// Calls `open`, one of the runtime's functions that take a phase and a closure.
pub(crate) fn span(arguments: &Arguments, open: TokenStream) -> TokenStream {
    let phase = &arguments.phase;
    let builder = hidden("builder");
    let describe = describe(arguments, quote!(Span));
    // The runtime needs a collective's name before it describes one, to watch it in decode steps too.
    // The prefix is spelt out, since this crate cannot import the runtime's schema.
    let is_collective = |text: &LitStr| text.value().starts_with("collective.");
    let literal = match phase {
        Some(Expr::Lit(ExprLit { lit: Lit::Str(text), .. })) if !is_collective(text) => text,
        _ => {
            return quote! {
                ::trace_runtime::__private::#open(::core::option::Option::Some(#phase), |#builder| { #describe })
            };
        }
    };
    let check = refuse_if(
        quote!(::trace_runtime::__private::schema::is_reserved_phase(#literal)),
        "a phase cannot be empty, or start with `trace.` or `chunk.`; choose another",
        at(literal),
    );
    quote! {
        ::trace_runtime::__private::#open(::core::option::Option::None, |#builder| {
            #check
            #builder.name(#literal);
            #describe
        })
    }
}

pub(crate) fn chunk(arguments: &Arguments) -> TokenStream {
    let members = &arguments.chunk;
    let builder = hidden("builder");
    let describe = describe(arguments, quote!(ChunkBegin));
    let skip = arguments.when.as_ref().map(|when| quote!(if !(#when) { return false; }));
    let add_members = quote_spanned!(at(members)=> #builder.members(#members););
    quote!(::trace_runtime::__private::open_chunk(|#builder| {
        #skip
        #add_members
        if #builder.is_timed() { #describe }
        true
    }))
}

pub(crate) fn notes(arguments: &Arguments) -> TokenStream {
    let note = span(arguments, quote!(note));
    let condition = arguments.when.iter();
    let note = quote!(if true #(&& (#condition))* { #note; });
    let notes = match &arguments.each {
        Some((pattern, items)) => quote!(for #pattern in (#items) { #note }),
        None => note,
    };
    quote!(if ::trace_runtime::__private::is_active() { #notes })
}

/// The statements that give a row its fields and its stream.
fn describe(arguments: &Arguments, row_kind: TokenStream) -> TokenStream {
    let builder = hidden("builder");
    let fields = arguments.fields.iter().map(|(name, value)| {
        let text = name.unraw().to_string();
        let check = refuse_if(
            quote!(::trace_runtime::__private::schema::is_reserved_field(
                #text,
                ::trace_runtime::__private::schema::RowKind::#row_kind
            )),
            &format!("`{text}` is reserved for the row's own keys; rename the field"),
            at(name),
        );
        quote_spanned!(at(value)=> #check #builder.field(#text, &(#value));)
    });
    let stream =
        arguments.stream.iter().map(|stream| quote_spanned!(at(stream)=> #builder.stream(&(#stream));));
    quote!(#(#fields)* #(#stream)*)
}

/// The runtime owns the reserved names, so the compiler is asked to check them.
fn refuse_if(condition: TokenStream, message: &str, location: Span) -> TokenStream {
    quote_spanned!(location=> const _: () = ::core::assert!(!#condition, #message);)
}
