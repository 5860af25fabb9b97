//! Puts a probe into a block without changing what the block does.
//!
//! The block is never moved into a closure, which would break `&mut` returns, `#[track_caller]`
//! and drop order. Where its value must be seen, it becomes a labelled block and its own `return`s
//! become `break`s. `?` and `bail!` still leave the function, and the probe counts that as failure.

use proc_macro2::TokenStream;
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprBreak, Ident, Item, Lifetime, Token, Type};

use crate::probe::hidden;

pub(crate) enum Action {
    /// Hold the probe that this expression opens.
    Hold(TokenStream),
    /// Hold an empty probe under this name, for the body to fill.
    Slot(Ident),
    /// Run these statements on `result`, a reference to the block's value.
    Inspect(TokenStream),
}

/// What can be told about the block's value from its written type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Yields {
    Never,
    NoResult,
    MaybeResult,
}

impl Yields {
    pub(crate) fn of(output: &Type) -> Self {
        match output {
            Type::Never(_) => Self::Never,
            Type::Group(inner) => Self::of(&inner.elem),
            Type::Paren(inner) => Self::of(&inner.elem),
            // A macro may stand for `impl Trait`, and asking whether that is a `Result` makes it one.
            Type::Path(_) | Type::Infer(_) => Self::MaybeResult,
            _ => Self::NoResult,
        }
    }
}

/// Whether `instrument` uses the hidden variable that stands for the return type.
pub(crate) fn needs_return_type(yields: Yields, action: &Action) -> bool {
    yields == Yields::MaybeResult || (yields == Yields::NoResult && matches!(action, Action::Inspect(_)))
}

/// The statements that replace those of `block`.
pub(crate) fn instrument(block: &Block, yields: Yields, action: &Action) -> TokenStream {
    let statements = &block.stmts;
    let returns = hidden("returns");
    let value = hidden("value");
    let (probe, open) = match action {
        Action::Hold(open) => (hidden("probe"), open.clone()),
        Action::Slot(name) => (name.clone(), quote!(::trace_runtime::__private::Probe::inert())),
        Action::Inspect(_) if yields == Yields::Never => return quote!(#(#statements)*),
        Action::Inspect(notes) => {
            let evaluate = evaluate(block);
            return quote! {
                #evaluate
                {
                    let result = &#value;
                    #notes
                }
                #value
            };
        }
    };
    if !needs_return_type(yields, action) {
        let mutability = matches!(action, Action::Slot(_)).then(|| quote!(mut));
        return quote!(let #mutability #probe = #open; #(#statements)*);
    }
    let failure_test = hidden("failure_test");
    let evaluate = evaluate(block);
    quote! {
        let #failure_test = {
            use ::trace_runtime::__private::{AnyValue as _, SomeResult as _};
            (&#returns).prefill_trace_failure_test()
        };
        let mut #probe = #open.expecting_finish(#failure_test.is_some());
        #evaluate
        #probe.observe(#failure_test, &#value);
        #value
    }
}

/// Binds the block's value to the hidden variable `value`.
fn evaluate(block: &Block) -> TokenStream {
    let returns = hidden("returns");
    let value = hidden("value");
    // The label and braces keep the user's span: its edition decides when temporaries are dropped.
    let label = Lifetime::new(&unused_label(block), block.brace_token.span.open());
    let mut block = block.clone();
    ReturnToBreak(&label).visit_block_mut(&mut block);
    // Without a `break`, a body that never ends would make what follows unreachable code.
    let way_out = quote!(if false { break #label #returns.never(); });
    block.stmts.insert(0, syn::Stmt::Expr(Expr::Verbatim(way_out), None));
    quote!(let #value = #returns.same(#label: #block);)
}

/// An earlier attribute on the same function may have used a label, and shadowing one warns.
fn unused_label(block: &Block) -> String {
    const LABEL: &str = "'__prefill_trace";
    format!("{LABEL}_{}", quote!(#block).to_string().matches(LABEL).count())
}

/// `break 'label { .. }` and `break 'label loop { .. }` read like a labelled block or loop, and warn.
fn parenthesized_if_labellable(value: Box<Expr>) -> Box<Expr> {
    match *value {
        Expr::Block(_) | Expr::Loop(_) | Expr::While(_) | Expr::ForLoop(_) | Expr::Unsafe(_) => {
            Box::new(Expr::Verbatim(quote!((#value))))
        }
        _ => value,
    }
}

struct ReturnToBreak<'a>(&'a Lifetime);

impl VisitMut for ReturnToBreak<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        if matches!(expression, Expr::Closure(_) | Expr::Async(_) | Expr::Const(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expression);
        if let Expr::Return(exit) = expression {
            *expression = Expr::Break(ExprBreak {
                attrs: std::mem::take(&mut exit.attrs),
                break_token: Token![break](exit.return_token.span),
                label: Some(self.0.clone()),
                expr: exit.expr.take().map(parenthesized_if_labellable),
            });
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}
