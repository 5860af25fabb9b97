//! Finds the functions, calls and statements of a Python file.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use ruff_python_ast::token::{TokenKind, Tokens};
use ruff_python_ast::visitor::{Visitor, walk_body, walk_except_handler, walk_expr, walk_stmt};
use ruff_python_ast::{Decorator, ExceptHandler, Expr, Stmt, StmtFunctionDef};
use ruff_text_size::Ranged;

use super::compiled::Compilers;
use super::dotted_name::dotted;
use super::{PROBES, parse};
use crate::syntax::outline::{Block, Call, Function, Line, Outline, Statement};

pub(crate) fn outline(text: &str) -> Result<Outline> {
    let parsed = parse::module(text)?;
    let body = parsed.suite();
    let mut finder = Finder { compilers: Compilers::in_module(body), ..Finder::default() };
    finder.visit_body(body);
    let is_preamble = |(index, statement): &(usize, &Stmt)| match statement {
        Stmt::ImportFrom(import) => import.module.as_ref().is_some_and(|module| module == "__future__"),
        _ => *index == 0 && is_docstring(statement),
    };
    let first = body.iter().enumerate().find(|statement| !is_preamble(statement));
    Ok(Outline {
        functions: finder.functions,
        unbound_names: finder.unbound_names,
        is_instrumented: parsed.tokens().iter().any(|token| &text[token.range()] == PROBES),
        lines: logical_lines(text, parsed.tokens()),
        first_statement: first.map_or(text.len(), |(_, statement)| statement.start().into()),
    })
}

fn logical_lines(text: &str, tokens: &Tokens) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut expects_first_token = true;
    let mut line_start = if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
    for token in tokens {
        match token.kind() {
            TokenKind::Newline | TokenKind::NonLogicalNewline => {
                line_start = token.end().into();
                expects_first_token |= token.kind() == TokenKind::Newline;
            }
            TokenKind::Indent | TokenKind::Dedent | TokenKind::Comment => {}
            _ if expects_first_token => {
                expects_first_token = false;
                let width = text[line_start..].find(|c| !matches!(c, ' ' | '\t' | '\x0c')).unwrap_or(0);
                lines.push(Line {
                    indentation: line_start..line_start + width,
                    first_token: token.start().into(),
                });
            }
            _ => {}
        }
    }
    lines
}

fn is_docstring(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Expr(only) if only.value.is_string_literal_expr())
}

fn range(node: &impl Ranged) -> Range<usize> {
    node.start().into()..node.end().into()
}

fn assigned(target: &Expr) -> Vec<String> {
    match target {
        Expr::Tuple(targets) => targets.iter().flat_map(assigned).collect(),
        Expr::List(targets) => targets.iter().flat_map(assigned).collect(),
        Expr::Starred(starred) => assigned(&starred.value),
        _ => dotted(target).into_iter().collect(),
    }
}

#[derive(Default)]
struct Finder {
    compilers: Compilers,
    functions: Vec<Function>,
    unbound_names: BTreeSet<String>,
    /// The classes and functions around the node being visited.
    path: Vec<String>,
    /// The function that the node runs in. A class body runs in none.
    current: Option<usize>,
    /// The compiler that reads the source around the node, if one does.
    compiler: Option<String>,
    is_in_string: bool,
}

impl Finder {
    /// Visits the body of a function, or with no `function` that of a class.
    fn enter(
        &mut self,
        name: &str,
        decorators: &[Decorator],
        function: Option<&StmtFunctionDef>,
        body: &[Stmt],
    ) {
        let outer_function = self.current.take();
        let outer_compiler = self.compiler.clone();
        self.path.push(name.into());
        if self.compiler.is_none() {
            self.compiler = self.compilers.of(name, decorators);
        }
        if let Some(function) = function {
            let refusal = match (&self.compiler, body) {
                (Some(compiler), _) => {
                    Some(format!("{compiler} compiles it from its source; probe its caller"))
                }
                (None, [only]) if is_docstring(only) => Some("it has only a docstring".into()),
                (None, _) => None,
            };
            let parameters = function.parameters.iter().map(|parameter| parameter.name().to_string());
            self.current = Some(self.functions.len());
            self.functions.push(Function {
                name: self.path.join("."),
                head: function.name.start().into(),
                refusal,
                may_suspend: function.is_async,
                parameters: parameters.collect(),
                ..Function::default()
            });
        }
        self.visit_body(body);
        self.path.pop();
        self.current = outer_function;
        self.compiler = outer_compiler;
    }

    fn function(&mut self) -> Option<&mut Function> {
        self.functions.get_mut(self.current?)
    }
}

impl Visitor<'_> for Finder {
    fn visit_body(&mut self, body: &[Stmt]) {
        let statement = |statement: &Stmt| {
            let assigns = match statement {
                Stmt::Assign(assign) => assign.targets.iter().flat_map(assigned).collect(),
                Stmt::AnnAssign(assign) if assign.value.is_some() => assigned(&assign.target),
                _ => Vec::new(),
            };
            Statement { range: range(statement), assigns, has_await: false, may_jump: false }
        };
        if let Some(function) = self.function()
            && let Some(first) = body.first()
        {
            let has_docstring = function.blocks.is_empty() && is_docstring(first);
            function.blocks.push(Block {
                statements: body.iter().map(statement).collect(),
                has_docstring,
                is_detached: false,
            });
        }
        walk_body(self, body);
    }

    fn visit_stmt(&mut self, statement: &Stmt) {
        let is_overload = |decorator: &Decorator| {
            dotted(&decorator.expression).is_some_and(|name| name.rsplit('.').next() == Some("overload"))
        };
        match statement {
            Stmt::FunctionDef(function) if function.decorator_list.iter().any(is_overload) => {}
            Stmt::FunctionDef(function) => {
                self.enter(&function.name, &function.decorator_list, Some(function), &function.body)
            }
            Stmt::ClassDef(class) => self.enter(&class.name, &class.decorator_list, None, &class.body),
            _ => {
                if let Stmt::Return(exit) = statement
                    && let Some(value) = &exit.value
                    && let Some(function) = self.function()
                {
                    function.returns.push(range(&**value));
                }
                walk_stmt(self, statement);
            }
        }
    }

    fn visit_except_handler(&mut self, handler: &ExceptHandler) {
        let ExceptHandler::ExceptHandler(clause) = handler;
        self.unbound_names.extend(clause.name.as_ref().map(ToString::to_string));
        walk_except_handler(self, handler);
    }

    /// A function's annotations are not evaluated when it runs.
    fn visit_annotation(&mut self, _: &Expr) {}

    fn visit_expr(&mut self, expr: &Expr) {
        let was_in_string = self.is_in_string;
        if let Expr::Call(call) = expr
            && let Some(function) = self.function()
            && let Some(callee) = dotted(&call.func)
        {
            let refusal =
                was_in_string.then_some("the call is inside an f-string; probe its statement with `from`");
            function.calls.push(Call { callee, range: range(&*call.func), refusal });
        }
        if let (Expr::Yield(_) | Expr::YieldFrom(_), Some(function)) = (expr, self.function()) {
            function.may_suspend = true;
        }
        if let Expr::Name(name) = expr
            && name.ctx.is_del()
        {
            self.unbound_names.insert(name.id.to_string());
        }
        self.is_in_string |= matches!(expr, Expr::FString(_) | Expr::TString(_));
        walk_expr(self, expr);
        self.is_in_string = was_in_string;
    }
}
