//! Function calls: finding the function, and the rules for nulls, unknowns and marks that all share.

use super::cache::{Operation, is_large};
use super::constraint::TypeConstraint;
use super::evaluator::{Attempt, Evaluator, without_values};
use super::functions::spec::{
    Call, CallError, Caller, Function, Outcome, Param, Returns, any, param,
};
use super::template::CallSite;
use super::{Cache, Parameter, ProviderFunction, functions};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::Expr;
use crate::value::convert::convert;
use crate::value::{Marks, Type, Value};

/// A call as it is written.
struct CallSyntax<'a> {
    name: &'a str,
    arguments: &'a [Expr],
    expand_last: bool,
    span: &'a Span,
}

struct Parameters<'a> {
    fixed: &'a [Param],
    variadic: Option<&'a Param>,
}

impl Parameters<'_> {
    fn iter(&self) -> impl Iterator<Item = &Param> {
        self.fixed.iter().chain(self.variadic.into_iter().cycle())
    }
}

/// The values of a call's arguments.
struct Arguments {
    plain: Vec<Value>,
    /// The sequence before `...`, whose elements are further arguments.
    expanded: Option<Value>,
}

impl Arguments {
    /// The values as they are written, with the sequence before `...` as one.
    fn written(&self) -> impl Iterator<Item = &Value> {
        self.plain.iter().chain(&self.expanded)
    }

    fn flattened(&self) -> Vec<Value> {
        self.plain.iter().cloned().chain(elements(self.expanded.as_ref())).collect()
    }
}

/// The arguments that `...` makes of a sequence.
fn elements(expanded: Option<&Value>) -> impl Iterator<Item = Value> {
    expanded
        .into_iter()
        .flat_map(|sequence| sequence.parts().map(|item| item.clone().marked(sequence.marks())))
}

/// Arguments made ready for a function.
struct Prepared {
    arguments: Vec<Value>,
    /// Taken off the arguments, to be put on the result.
    marks: Marks,
    knowledge: Knowledge,
}

/// How much is known of a call's arguments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Knowledge {
    /// An argument has no type yet, so the result has none.
    Nothing,
    /// An argument is unknown, so only the result's type can be worked out.
    TypeOnly,
    /// The function can be called.
    Enough,
}

impl Evaluator<'_> {
    pub(super) fn call(
        &mut self,
        name: &str,
        arguments: &[Expr],
        expand_last: bool,
        span: &Span,
    ) -> Value {
        let Some(scope) = self.scope else {
            let error = Diagnostic::error("functions cannot be called here");
            return self.abort(error.with_label("this must be a constant"), span);
        };
        let written = CallSyntax { name, arguments, expand_last, span };
        if let Some(qualified) = name.strip_prefix("provider::")
            && let Some((provider, name)) = qualified.rsplit_once("::")
        {
            return match scope.provider_function(provider, name) {
                Ok(function) => self.call_provider(&*function, &written),
                Err(error) => self.abort(error, span),
            };
        }
        if let Some(function) = scope.own_function(name) {
            return self.call_provider(&*function, &written);
        }
        match name.strip_prefix("core::").unwrap_or(name) {
            "try" => self.first_success(&written),
            "can" => self.can(&written),
            "convert" => self.convert_to_type(&written),
            name => {
                let Some(function) = functions::find(name) else {
                    return self.fail(no_such_function(name), span);
                };
                let site = CallSite { host: scope.host(), progress: self.progress, span };
                self.call_built_in(function, &written, &site)
            }
        }
    }

    fn call_built_in(
        &mut self,
        function: &Function,
        written: &CallSyntax,
        site: &CallSite,
    ) -> Value {
        let Some(arguments) = self.arguments(written) else { return Value::dynamic() };
        let mut operation = None;
        if function.is_cached && self.cache.is_enabled() && arguments.written().any(is_large) {
            let description = format!("call {} {}", function.name, written.expand_last);
            operation = Some(Operation::new(description, arguments.written()));
        }
        let parameters =
            Parameters { fixed: &function.parameters, variadic: function.variadic.as_ref() };
        self.cached(operation, |this| {
            this.invoke(written, &arguments, &parameters, &|prepared| run(function, prepared, site))
        })
    }

    fn call_provider(&mut self, function: &dyn ProviderFunction, written: &CallSyntax) -> Value {
        let signature = function.signature();
        let adapt = |given: &Parameter| Param {
            allow_null: given.allow_null,
            allow_unknown: given.allow_unknown,
            ..param(&given.name, given.ty.clone())
        };
        let fixed: Vec<Param> = signature.parameters.iter().map(adapt).collect();
        let variadic = signature.variadic.as_ref().map(adapt);
        let parameters = Parameters { fixed: &fixed, variadic: variadic.as_ref() };
        let Some(arguments) = self.arguments(written) else { return Value::dynamic() };
        self.progress.note_effect();
        self.invoke(written, &arguments, &parameters, &|prepared| match prepared.knowledge {
            Knowledge::Nothing => Ok(Value::dynamic()),
            Knowledge::TypeOnly => Ok(Value::unknown(signature.returns.clone())),
            Knowledge::Enough => function.call(prepared.arguments.clone()).map_err(CallError::new),
        })
    }

    fn invoke(
        &mut self,
        written: &CallSyntax,
        arguments: &Arguments,
        parameters: &Parameters,
        run: &dyn Fn(&Prepared) -> Outcome,
    ) -> Value {
        let given = arguments.flattened();
        let least = parameters.fixed.len();
        let count = given.len();
        if count < least || (count > least && parameters.variadic.is_none()) {
            let bound = if parameters.variadic.is_some() { "at least " } else { "" };
            let plural = if least == 1 { "" } else { "s" };
            let summary =
                format!("{} takes {bound}{least} argument{plural}, not {count}", written.name);
            return self.fail(Diagnostic::error(summary), written.span);
        }
        let prepared = match prepare(&given, parameters, &self.cache) {
            Ok(prepared) => prepared,
            Err(error) => return self.fail(describe(error, written, parameters), written.span),
        };
        let secret = given.iter().any(|argument| argument.marks_deep().any());
        match run(&prepared) {
            Ok(result) => result.marked(prepared.marks),
            Err(CallError::Limit(limit)) => self.exceed(limit, written.span),
            Err(CallError::Unfetched(why)) => self.abort(Diagnostic::error(why), written.span),
            Err(error) if secret || self.inside_marked_value => {
                // Even the place of a fault in a template would quote its text.
                let error = match error {
                    CallError::Template(_) => CallError::new("the template is at fault"),
                    error => error,
                };
                self.conceal_fatal(written.span);
                self.fail(without_values(describe(error, written, parameters)), written.span)
            }
            Err(error) => self.fail(describe(error, written, parameters), written.span),
        }
    }

    /// `None` if an argument fails, or if it is not known how many there are.
    fn arguments(&mut self, written: &CallSyntax) -> Option<Arguments> {
        let (plain, expanded) = self.expand(written)?;
        let earlier = self.error.take();
        let plain = plain.iter().map(|argument| self.eval(argument)).collect();
        let failed = self.error.is_some() || self.is_aborted();
        self.error = earlier.or(self.error.take());
        (!failed).then_some(Arguments { plain, expanded })
    }

    /// The arguments written out, and the known sequence before `...` if there is one.
    fn expand<'w>(&mut self, written: &CallSyntax<'w>) -> Option<(&'w [Expr], Option<Value>)> {
        let (argument, plain) = match written.arguments.split_last() {
            Some(split) if written.expand_last => split,
            _ => return Some((written.arguments, None)),
        };
        let attempt = self.attempt(|this| this.eval(argument));
        let value = attempt.value;
        if attempt.error.is_some() {
            self.raise(attempt.error);
            return None;
        }
        if value.is_null() || !(value.is_untyped() || value.outer_ty().is_sequence()) {
            let error = Diagnostic::error("only a list, set or tuple can be expanded with ...");
            self.fail(error, &argument.span);
        }
        value.items()?;
        Some((plain, Some(value)))
    }

    /// `convert`, whose second argument is a type and is not evaluated.
    fn convert_to_type(&mut self, written: &CallSyntax) -> Value {
        let ([value, ty], false) = (written.arguments, written.expand_last) else {
            return self.fail(Diagnostic::error("convert takes a value and a type"), written.span);
        };
        let constraint = match TypeConstraint::nested(ty) {
            Ok(constraint) => constraint,
            Err(error) => return self.fail(error, &ty.span),
        };
        let fixed = [any("value").allow_null().allow_dynamic()];
        let written = CallSyntax { arguments: std::slice::from_ref(value), ..*written };
        let Some(arguments) = self.arguments(&written) else { return Value::dynamic() };
        let parameters = Parameters { fixed: &fixed, variadic: None };
        self.invoke(&written, &arguments, &parameters, &|prepared| match prepared.arguments.first()
        {
            Some(value) if prepared.knowledge == Knowledge::Enough => {
                constraint.apply(value).map_err(|error| CallError::at(0, error))
            }
            _ => Ok(Value::unknown(constraint.ty.clone())),
        })
    }

    /// `try`: the value of the first argument that has no error.
    fn first_success(&mut self, written: &CallSyntax) -> Value {
        let mut error = Diagnostic::error("no argument of try succeeded");
        let Some((plain, expanded)) = self.expand(written) else { return Value::dynamic() };
        let mut failures = Vec::new();
        let mut successes = plain.iter().filter_map(|argument| {
            let attempt = self.attempt(|this| this.eval(argument));
            let Some(failure) = attempt.error else { return Some(attempt.value) };
            failures.push(failure);
            None
        });
        match successes.next().or(elements(expanded.as_ref()).next()) {
            Some(value) if value.is_wholly_known() => value,
            // The argument may still fail once its unknown parts are known.
            Some(_) => Value::dynamic(),
            None => {
                for failure in failures {
                    error = error.with_detail(format!("- {}", failure.summary));
                }
                self.fail(error, written.span)
            }
        }
    }

    fn can(&mut self, written: &CallSyntax) -> Value {
        let Some((plain, expanded)) = self.expand(written) else { return Value::dynamic() };
        let expanded: Vec<Value> = elements(expanded.as_ref()).collect();
        let attempt = match (plain, expanded.as_slice()) {
            ([argument], []) => self.attempt(|this| this.eval(argument)),
            ([], [value]) => Attempt { value: value.clone(), error: None },
            _ => return self.fail(Diagnostic::error("can takes one argument"), written.span),
        };
        if attempt.error.is_none() && !attempt.value.is_wholly_known() {
            return Value::unknown(Type::Bool);
        }
        attempt.error.is_none().into()
    }
}

fn prepare(given: &[Value], parameters: &Parameters, cache: &Cache) -> Outcome<Prepared> {
    let mut prepared =
        Prepared { arguments: Vec::new(), marks: Marks::NONE, knowledge: Knowledge::Enough };
    for (index, (value, parameter)) in given.iter().zip(parameters.iter()).enumerate() {
        let mut value =
            convert(value, &parameter.ty).map_err(|error| CallError::at(index, error))?;
        if value.is_null() && !parameter.allow_null && prepared.knowledge != Knowledge::Nothing {
            return Err(CallError::at(index, "must not be null"));
        }
        if value.is_untyped() && !parameter.allow_dynamic {
            prepared.knowledge = Knowledge::Nothing;
        } else if !value.is_known() && !parameter.allow_unknown {
            prepared.knowledge = prepared.knowledge.min(Knowledge::TypeOnly);
        }
        if !parameter.allow_marked && value.marks_deep().any() {
            prepared.marks |= value.marks_deep();
            value = cache.get_or_insert_with("unmark", &[&value], || value.unmarked_deep());
        }
        prepared.arguments.push(value);
    }
    Ok(prepared)
}

fn run(function: &Function, prepared: &Prepared, caller: &dyn Caller) -> Outcome {
    let call = Call { arguments: &prepared.arguments, returns: &Type::Dynamic, caller };
    let returns = match (&function.returns, prepared.knowledge) {
        (_, Knowledge::Nothing) | (Returns::IfUnknown(_), Knowledge::Enough) => Type::Dynamic,
        (Returns::Fixed(ty), _) => ty.clone(),
        (Returns::Computed(compute) | Returns::IfUnknown(compute), _) => compute(&call)?,
    };
    returns.check_limits()?;
    let result = match prepared.knowledge {
        Knowledge::Enough => (function.body)(&Call { returns: &returns, ..call })?,
        _ => Value::unknown(returns),
    };
    result.outer_ty().check_limits()?;
    Ok(if function.not_null { result.refined_not_null() } else { result })
}

fn describe(error: CallError, written: &CallSyntax, parameters: &Parameters) -> Diagnostic {
    let name = written.name;
    match error {
        CallError::Argument(index, reason) => {
            let parameter = parameters.iter().nth(index).map_or("", |parameter| &parameter.name);
            let argument = written.arguments.get(index).or(written.arguments.last());
            Diagnostic::error(format!("invalid argument \"{parameter}\" for {name}"))
                .at(argument.map_or(written.span, |argument| &argument.span))
                .with_label(reason)
        }
        CallError::Call(reason) | CallError::Limit(reason) | CallError::Unfetched(reason) => {
            Diagnostic::error(format!("the call of {name} failed")).with_label(reason)
        }
        CallError::Template(error) => {
            error.with_detail(format!("Rendered by {name} at {}.", written.span))
        }
    }
}

fn no_such_function(name: &str) -> Diagnostic {
    let error = Diagnostic::error(format!("there is no function \"{name}\""));
    match name {
        "list" => error.with_label("write tolist([...]) instead"),
        "map" => error.with_label("write tomap({...}) instead"),
        "type" => error.with_label("type(value) works only as a whole line of the console"),
        _ => error.suggest(name, functions::names().chain(["try", "can", "convert"])),
    }
}
