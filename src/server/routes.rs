//! The table of routes. Each says what it needs, and is served only behind the gate for that.

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::MethodRouter;

use super::Server;
use super::gate::{Gate, admit};
use crate::auth::Action;

/// What a request needs to reach a route's handler. Past any but the first two, the handler can
/// take the [`Principal`](crate::auth::Principal) as an argument.
#[derive(Clone, Copy)]
pub enum Need {
    /// Nothing: it shows no stack, or checks a secret of its own.
    Nothing,
    /// Nothing or, with `auth.protectMetrics`, the right to view every stack.
    Metrics,
    /// To be anyone who is known. The handler must leave out the stacks that they may not view.
    SignIn,
    /// This right on the stack in the path's parameter `name`.
    Stack(Action),
    /// The daemon's own token.
    DaemonToken,
}

/// How a request proves who it is from, and the form of a refusal.
#[derive(Clone, Copy)]
pub enum Surface {
    /// A bearer token, and JSON.
    Api,
    /// A cookie, and a page.
    Dashboard,
}

pub struct Routes {
    server: Arc<Server>,
    surface: Surface,
    router: Router<Arc<Server>>,
}

impl Routes {
    pub fn new(server: &Arc<Server>, surface: Surface) -> Self {
        Self { server: server.clone(), surface, router: Router::new() }
    }

    pub fn route(mut self, path: &str, handler: MethodRouter<Arc<Server>>, need: Need) -> Self {
        let gate = from_fn_with_state(self.gate(need), admit);
        self.router = self.router.route(path, handler.layer(gate));
        self
    }

    /// Routes from another module, which all have the same need.
    pub fn include(mut self, routes: Router, need: Need) -> Self {
        let gate = from_fn_with_state(self.gate(need), admit);
        self.router = self.router.merge(routes.with_state(()).layer(gate));
        self
    }

    pub fn fallback(mut self, handler: MethodRouter<Arc<Server>>, need: Need) -> Self {
        let gate = from_fn_with_state(self.gate(need), admit);
        self.router = self.router.fallback(handler.layer(gate));
        self
    }

    pub fn into_router(self) -> Router<Arc<Server>> {
        self.router
    }

    fn gate(&self, need: Need) -> Gate {
        Gate { server: self.server.clone(), surface: self.surface, need }
    }
}
