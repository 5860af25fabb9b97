//! The expression that opens a Python probe.
//!
//! Probes run hundreds of times a step, so each calls native code directly, which torch.compile must not meet. All that is
//! fixed about it is one constant tuple.

use trace_runtime::__private::schema::phase::is_collective;

use super::python_text::{lazy, string, string_tuple, tuple};
use crate::matching::placement::Placement;
use crate::syntax::outline::Outline;
use crate::syntax::python::PROBES;

/// How the runtime gets a field's value: from this object, by these steps.
struct Path {
    root: String,
    steps: Vec<String>,
    is_lambda: bool,
}

impl Path {
    /// An expression such as `self.layer` needs no lambda, if its first name cannot be unbound.
    fn to(expression: &str, placement: &Placement, outline: &Outline) -> Self {
        // Inside a class, Python changes a name that starts with two underscores.
        let is_plain_name = |name: &&str| {
            !name.is_empty()
                && !name.starts_with("__")
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let names: Vec<_> = expression.split('.').collect();
        let is_bound = placement.function.parameters.iter().any(|parameter| parameter == names[0])
            && !outline.unbound_names.contains(names[0]);
        if is_bound && names.iter().all(is_plain_name) {
            Self {
                root: names[0].into(),
                steps: names[1..].iter().map(|name| string(name)).collect(),
                is_lambda: false,
            }
        } else {
            Self { root: lazy(expression), steps: vec!["None".into()], is_lambda: true }
        }
    }
}

/// `is_entered_later` is true if a chunk or the like opens between this expression and the probe's start.
pub(super) fn manager(placement: &Placement, outline: &Outline, is_entered_later: bool) -> String {
    let entry = placement.entry;
    let phase = string(placement.phase());
    let paths: Vec<_> = entry.fields.iter().map(|(_, value)| Path::to(value, placement, outline)).collect();
    let fields = entry
        .fields
        .iter()
        .zip(&paths)
        .map(|((name, _), path)| tuple([string(name)].iter().chain(&path.steps)));
    let named = |name, expression: &Option<String>| {
        expression.as_ref().map(|expression| format!("{name}={}", lazy(expression)))
    };
    let is_deferred = is_entered_later || placement.function.may_suspend;
    let arguments = [
        Some(tuple([phase.clone()].into_iter().chain(fields))),
        (!paths.is_empty()).then(|| tuple(paths.iter().map(|path| &path.root))),
        named("stream", &entry.stream),
        named("when", &entry.when),
        entry.is_outermost.then(|| "outermost=True".into()),
        entry.is_after_chunk.then(|| "after_chunk=True".into()),
        (!entry.between.is_empty()).then(|| format!("between={}", string_tuple(&entry.between))),
        is_deferred.then(|| "deferred=True".into()),
    ];
    let arguments = arguments.into_iter().flatten().collect::<Vec<_>>().join(", ");

    let has_lambdas =
        paths.iter().any(|path| path.is_lambda) || entry.stream.is_some() || entry.when.is_some();
    let may_idle = !is_entered_later && !entry.is_after_chunk && !is_collective(placement.phase());
    let or_idle =
        if may_idle && (has_lambdas || is_deferred) { format!("{PROBES}.idle() or ") } else { String::new() };
    format!(
        "{PROBES}.compiled_away({phase}) if {PROBES}.compiler.is_compiling() else {or_idle}{PROBES}.probe({arguments})"
    )
}
