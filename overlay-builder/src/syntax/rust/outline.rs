//! Finds the functions, calls and statements of a Rust file. What is inside a macro is not seen.

use std::ops::Range;

use anyhow::Result;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Pat, Signature, Stmt, Type};

use super::{PROBES, parse};
use crate::syntax::outline::{Block, Call, Function, Outline, Statement};

pub(crate) fn outline(text: &str) -> Result<Outline> {
    parse::with_file(text, |file, offset| {
        let mut finder = Finder { offset, ..Finder::default() };
        finder.visit_file(&file);
        Ok(Outline {
            functions: finder.functions,
            is_instrumented: text.contains(PROBES),
            ..Outline::default()
        })
    })
}

fn mentions(tokens: TokenStream, words: &[&str]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => words.iter().any(|wanted| word == wanted),
        TokenTree::Group(group) => mentions(group.stream(), words),
        _ => false,
    })
}

fn path_name(path: &syn::Path) -> String {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>().join("::")
}

fn dotted(expr: &Expr) -> String {
    match expr {
        Expr::Path(path) => path_name(&path.path),
        Expr::Field(field) => format!("{}.{}", dotted(&field.base), field.member.to_token_stream()),
        Expr::MethodCall(call) => format!("{}.{}()", dotted(&call.receiver), call.method),
        Expr::Call(call) => dotted(&call.func) + "()",
        Expr::Index(index) => dotted(&index.expr) + "[]",
        Expr::Await(inner) => dotted(&inner.base) + ".await",
        Expr::Try(inner) => dotted(&inner.expr),
        Expr::Paren(inner) => dotted(&inner.expr),
        _ => "()".into(),
    }
}

fn type_name(kind: &Type) -> String {
    match kind {
        Type::Path(path) => path.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default(),
        Type::Reference(reference) => type_name(&reference.elem),
        _ => kind.to_token_stream().to_string(),
    }
}

fn bound_names(pattern: &Pat) -> Vec<String> {
    struct Names(Vec<String>);
    impl Visit<'_> for Names {
        fn visit_pat_ident(&mut self, name: &syn::PatIdent) {
            self.0.push(name.ident.to_string());
        }
    }
    let mut names = Names(Vec::new());
    names.visit_pat(pattern);
    names.0
}

#[derive(Default)]
struct Finder {
    /// The length of the byte order mark and shebang, which the parser was not given.
    offset: usize,
    functions: Vec<Function>,
    modules: Vec<String>,
    /// The types, traits and functions around the node being visited.
    path: Vec<String>,
    /// The trait of the `impl` block that the node is directly in.
    implemented: Option<String>,
    /// The function that the node runs in, as an index into `functions`.
    current: Option<usize>,
    /// The node is in a closure or an `async` block.
    is_detached: bool,
    /// Where the `?` ends, if one follows the next expression to be visited.
    question_mark_end: Option<usize>,
    /// `.await` follows the next expression to be visited.
    is_awaited: bool,
}

impl Finder {
    fn range(&self, node: &impl Spanned) -> Range<usize> {
        let range = node.span().byte_range();
        range.start + self.offset..range.end + self.offset
    }

    fn within(&mut self, name: String, implemented: Option<String>, visit: impl FnOnce(&mut Self)) {
        self.path.push(name);
        let outer_implemented = std::mem::replace(&mut self.implemented, implemented);
        let was_detached = std::mem::take(&mut self.is_detached);
        visit(self);
        self.implemented = outer_implemented;
        self.is_detached = was_detached;
        self.path.pop();
    }

    fn add_function(
        &mut self,
        attributes: &[Attribute],
        qualifiers: TokenStream,
        signature: &Signature,
        body: &syn::Block,
    ) {
        let has_attribute =
            |words| attributes.iter().any(|attribute| mentions(attribute.to_token_stream(), words));
        let refusal = if signature.constness.is_some() || has_attribute(&["const", "const_fn"]) {
            Some("a const fn may run at compile time; probe its caller")
        } else if has_attribute(&["trace_execution"]) {
            Some("it is already instrumented with #[trace_execution]")
        } else if has_attribute(&["naked"]) {
            Some("a naked function holds only assembly; probe its caller")
        } else if self.implemented.as_deref() == Some("GlobalAlloc") {
            Some("the recorder itself uses the allocator")
        } else {
            None
        };
        let short = [&self.path[..], &[signature.ident.to_string()]].concat();
        let mut aliases = vec![short.join("::")];
        if let Some(implemented) = &self.implemented
            && let Some(owner) = self.path.last()
        {
            aliases.push(format!("<{owner} as {implemented}>::{}", signature.ident));
        }
        let parameters = signature.inputs.iter().flat_map(|parameter| match parameter {
            syn::FnArg::Receiver(_) => vec!["self".into()],
            syn::FnArg::Typed(parameter) => bound_names(&parameter.pat),
        });
        self.functions.push(Function {
            name: [&self.modules[..], &short].concat().join("::"),
            aliases,
            head: self.range(&quote::quote!(#qualifiers #signature)).start,
            refusal: refusal.map(String::from),
            parameters: parameters.collect(),
            ..Function::default()
        });
        let outer = self.current.replace(self.functions.len() - 1);
        self.within(signature.ident.to_string(), None, |finder| finder.visit_block(body));
        self.current = outer;
    }

    fn outside_function(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.current.take();
        visit(self);
        self.current = outer;
    }
}

impl Visit<'_> for Finder {
    fn visit_item(&mut self, item: &syn::Item) {
        self.outside_function(|finder| visit::visit_item(finder, item));
    }

    fn visit_type(&mut self, _: &Type) {}

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.modules.push(module.ident.to_string());
        visit::visit_item_mod(self, module);
        self.modules.pop();
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        let implemented =
            block.trait_.as_ref().and_then(|(path, _)| Some(path.segments.last()?.ident.to_string()));
        self.within(type_name(&block.self_ty), implemented, |finder| visit::visit_item_impl(finder, block));
    }

    fn visit_item_trait(&mut self, block: &syn::ItemTrait) {
        self.within(block.ident.to_string(), None, |finder| visit::visit_item_trait(finder, block));
    }

    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        self.add_function(&function.attrs, function.vis.to_token_stream(), &function.sig, &function.block);
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        let visibility = &function.vis;
        let defaultness = &function.modifiers.defaultness;
        self.add_function(
            &function.attrs,
            quote::quote!(#visibility #defaultness),
            &function.sig,
            &function.block,
        );
    }

    fn visit_trait_item_fn(&mut self, function: &syn::TraitItemFn) {
        if let Some(body) = &function.default {
            self.add_function(&function.attrs, TokenStream::new(), &function.sig, body);
        }
    }

    fn visit_block(&mut self, block: &syn::Block) {
        let statement = |statement: &Stmt| {
            let assigns = match statement {
                Stmt::Local(local) if local.init.is_some() => bound_names(&local.pat),
                Stmt::Expr(Expr::Assign(assign), Some(_)) => vec![dotted(&assign.left)],
                _ => Vec::new(),
            };
            let tokens = statement.to_token_stream();
            Statement {
                range: self.range(&tokens),
                assigns,
                has_await: mentions(tokens.clone(), &["await"]),
                may_jump: mentions(tokens, &["return", "break", "continue"]),
            }
        };
        if let Some(current) = self.current {
            let statements = block.stmts.iter().map(statement).collect();
            self.functions[current].blocks.push(Block {
                statements,
                has_docstring: false,
                is_detached: self.is_detached,
            });
        }
        visit::visit_block(self, block);
    }

    fn visit_expr(&mut self, expr: &Expr) {
        let question_mark_end = self.question_mark_end.take();
        let is_awaited = std::mem::take(&mut self.is_awaited);
        let was_detached = self.is_detached;
        match (expr, self.current) {
            (Expr::Const(_), _) => return self.outside_function(|finder| visit::visit_expr(finder, expr)),
            (Expr::Repeat(array), _) => return self.visit_expr(&array.expr),
            (Expr::Closure(_) | Expr::Async(_), _) => self.is_detached = true,
            (Expr::Await(_), _) => self.is_awaited = true,
            (Expr::Try(tried), _) => self.question_mark_end = Some(self.range(&tried.question_token).end),
            (Expr::Call(_) | Expr::MethodCall(_), Some(current)) => {
                let mut callee = dotted(expr);
                callee.truncate(callee.len() - "()".len());
                let tokens = expr.to_token_stream();
                let range = self.range(&tokens);
                let has_await = is_awaited || mentions(tokens, &["await"]);
                let refusal =
                    has_await.then_some("the call has an `.await`; probe the async function itself");
                let range = range.start..question_mark_end.unwrap_or(range.end);
                self.functions[current].calls.push(Call { callee, range, refusal });
            }
            _ => {}
        }
        visit::visit_expr(self, expr);
        self.is_detached = was_detached;
    }
}
