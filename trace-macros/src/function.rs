//! Finds the block in which a function does its work: its body, or the future that it makes.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{
    Block, Error, Expr, ExprAsync, FnArg, GenericArgument, Ident, ImplItemFn, Pat, PathArguments, Result,
    ReturnType, Signature, Stmt, Type, TypeParamBound, parse_quote,
};

use crate::body::{self, Action, Yields};
use crate::probe::hidden;

pub(crate) fn instrument(item: TokenStream, action: impl FnOnce(&Ident) -> Result<Action>) -> TokenStream {
    let instrumented = match syn::parse2::<ImplItemFn>(item.clone()) {
        Ok(function) => action(&function.sig.ident).and_then(|action| expand(function, &action)),
        // The compiler explains a broken body better, and editors go on working in it.
        Err(_) if has_function_body(&item) => return item,
        Err(_) => Err(Error::new(Span::call_site(), "#[trace_execution] goes on a function that has a body")),
    };
    // Keeping the item spares the user errors at each of its callers.
    instrumented.unwrap_or_else(|error| [error.into_compile_error(), item].into_iter().collect())
}

fn has_function_body(item: &TokenStream) -> bool {
    let tokens: Vec<_> = item.clone().into_iter().collect();
    tokens.iter().any(|token| matches!(token, TokenTree::Ident(word) if word == "fn"))
        && matches!(tokens.last(), Some(TokenTree::Group(body)) if body.delimiter() == Delimiter::Brace)
}

fn expand(mut function: ImplItemFn, action: &Action) -> Result<TokenStream> {
    if let Some(keyword) = function.sig.constness {
        let message = "a `const fn` cannot be traced, since it may run at compile time; trace its caller";
        return Err(Error::new_spanned(keyword, message));
    }
    let output = match &function.sig.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => (**output).clone(),
    };
    let block = &mut function.block;
    if function.sig.asyncness.is_some() {
        if function.sig.receiver().is_some_and(|receiver| receiver.mutability.is_some()) {
            // `mut self` cannot be rebound, and the lint misjudges assignments to a capture.
            function.attrs.push(parse_quote!(#[allow(unused_assignments)]));
        }
        expand_async(&mut function.sig, block, Yields::of(&output), action);
    } else if !expand_returned_future(block, &output, action) {
        let yields = Yields::of(&output);
        let declaration = body::needs_return_type(yields, action).then(declare_return_type);
        let work = body::instrument(block, yields, action);
        block.stmts = verbatim(quote!(#declaration #work));
    }
    Ok(function.into_token_stream())
}

/// Has inference give a variable the enclosing function's return type, which often cannot be named.
fn declare_return_type() -> TokenStream {
    let returns = hidden("returns");
    let tie = tie_return_type();
    quote!(let #returns = ::trace_runtime::__private::Returns::infer(); #tie)
}

/// A `return` that never runs, and only tells the compiler that the two types are the same.
fn tie_return_type() -> TokenStream {
    let returns = hidden("returns");
    quote!(if false { return #returns.never(); })
}

fn verbatim(tokens: TokenStream) -> Vec<Stmt> {
    vec![Stmt::Expr(Expr::Verbatim(tokens), None)]
}

fn expand_async(signature: &mut Signature, block: &mut Block, yields: Yields, action: &Action) {
    let parameters = move_parameters_in(signature);
    let can_return = yields != Yields::Never;
    let declaration = can_return.then(declare_return_type);
    let tie = can_return.then(tie_return_type);
    let work = body::instrument(block, yields, action);
    let mut inner = Block { brace_token: block.brace_token, stmts: Vec::new() };
    inner.stmts = verbatim(quote!(#tie #parameters #work));
    block.stmts =
        verbatim(quote!(#declaration ::trace_runtime::__private::Task::new(async move #inner).await));
}

/// Rebinds the parameters inside the future, as the compiler does for an `async fn`, so that used
/// and unused ones are dropped when and in the order that they were.
fn move_parameters_in(signature: &mut Signature) -> TokenStream {
    let rebind = |(index, parameter): (usize, &mut FnArg)| match parameter {
        FnArg::Receiver(receiver) => {
            let receiver = receiver.self_token;
            quote!(let _ = &#receiver;)
        }
        FnArg::Typed(parameter) => {
            let attributes = parameter.attrs.clone();
            parameter.attrs.retain(|attribute| attribute.path().is_ident("cfg"));
            let conditions = &parameter.attrs;
            match &mut *parameter.pat {
                Pat::Ident(plain) if plain.by_ref.is_none() && plain.subpat.is_none() => {
                    let mutability = plain.mutability.take();
                    let name = &plain.ident;
                    quote!(#(#attributes)* let #mutability #name = #name;)
                }
                pattern => {
                    let name = hidden(&format!("argument_{index}"));
                    let pattern = std::mem::replace(pattern, parse_quote!(#name));
                    quote!(#(#conditions)* let mut #name = #name; #(#attributes)* let #pattern = #name;)
                }
            }
        }
    };
    signature.inputs.iter_mut().enumerate().map(rebind).collect()
}

/// Times the future, not its construction, if the body ends in `async move {..}` or in
/// `Box::pin(async move {..})`, which is what async-trait makes of a method. Returns whether it does.
fn expand_returned_future(block: &mut Block, output: &Type, action: &Action) -> bool {
    let Some(Stmt::Expr(tail, None)) = block.stmts.last_mut() else { return false };
    let Some(future) = returned_future(tail) else { return false };
    let Expr::Async(ExprAsync { block: inner, .. }) = future else { return false };
    let Some(yielded) = future_output(output) else { return false };
    let returns = hidden("returns");
    let yields = Yields::of(&yielded);
    let declaration = match (yields, output) {
        (Yields::Never, _) => None,
        (_, Type::ImplTrait(_)) if mentions_impl(yielded.to_token_stream()) => return false,
        (_, Type::ImplTrait(_)) => {
            Some(quote!(let #returns = ::trace_runtime::__private::Returns::<#yielded>::infer();))
        }
        _ => {
            let declaration = declare_return_type();
            Some(quote!(#declaration let #returns = #returns.output();))
        }
    };
    let tie = declaration.is_some().then(tie_return_type);
    let work = body::instrument(inner, yields, action);
    inner.stmts = verbatim(quote!(#tie #work));
    *future = Expr::Verbatim(quote!(::trace_runtime::__private::Task::new(#future)));
    let statements = &block.stmts;
    block.stmts = verbatim(quote!(#declaration #(#statements)*));
    true
}

fn returned_future(tail: &mut Expr) -> Option<&mut Expr> {
    match tail {
        Expr::Async(ExprAsync { capture: Some(_), .. }) => Some(tail),
        Expr::Group(group) => returned_future(&mut group.expr),
        Expr::Call(call) if call.args.len() == 1 => {
            let callee = call.func.to_token_stream().to_string().replace(' ', "");
            // `Task::new` is what an earlier attribute on the same function left.
            let is_wrapper = callee.ends_with("Box::pin") || callee.ends_with("__private::Task::new");
            if is_wrapper { returned_future(&mut call.args[0]) } else { None }
        }
        _ => None,
    }
}

/// What a returned future yields. Behind an alias such as `BoxFuture` that is left to inference.
fn future_output(output: &Type) -> Option<Type> {
    let bounds = match output {
        Type::Group(group) => return future_output(&group.elem),
        Type::ImplTrait(output) => &output.bounds,
        _ if mentions_impl(output.to_token_stream()) => return None,
        _ => return Some(parse_quote!(_)),
    };
    let arguments = bounds.iter().find_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last().filter(|last| last.ident == "Future"),
        _ => None,
    })?;
    let PathArguments::AngleBracketed(arguments) = &arguments.arguments else { return None };
    match arguments.args.first()? {
        GenericArgument::AssocType(output) => Some(output.ty.clone()),
        _ => None,
    }
}

fn mentions_impl(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == "impl",
        TokenTree::Group(group) => mentions_impl(group.stream()),
        _ => false,
    })
}
