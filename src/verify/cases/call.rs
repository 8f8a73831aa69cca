//! The decoder's inputs on the codec route, and the calls that they become.

use crate::artifacts::MOST_LATENTS;
use crate::backend::{Tensor, Tensors};
use crate::codec::{Latent, Scheduler, Sequence, Tracks, Window};
use anyhow::{Context, Result};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub enum Input {
    Latent(Rc<dyn Sequence>),
    Tensors(Rc<Tensors>),
}

/// Why a case is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// From a file of the user's, which must not go unchecked.
    Given,
    BuiltIn,
    /// Made up because no other case goes through the decoders.
    Fallback,
    /// Another call's inputs with other values or sizes.
    Variation,
    /// Another call's inputs in the shapes of a profile's bound.
    ProfileBound,
}

pub struct Case {
    /// For the report and for `--case`.
    pub name: String,
    pub input: Input,
    pub origin: Origin,
}

impl Case {
    pub fn is_given(&self) -> bool {
        self.origin == Origin::Given
    }

    pub fn latent(&self) -> Option<&dyn Sequence> {
        match &self.input {
            Input::Latent(latent) => Some(&**latent),
            Input::Tensors(_) => None,
        }
    }

    /// As a latent of the decoder's, as far as the longest call goes.
    pub fn whole(&self, decoder: &Scheduler) -> Option<Latent> {
        match &self.input {
            Input::Latent(latent) => {
                let most = decoder
                    .geometry(None)
                    .ok()?
                    .lengths
                    .most()
                    .max(MOST_LATENTS);
                Latent::copy_of(&**latent, 0..latent.length().min(most)).ok()
            }
            Input::Tensors(tensors) => decoder.tracks().ok()?.latent(Tensors::clone(tensors)).ok(),
        }
    }

    /// For values that are not a latent.
    fn only_call(self: &Rc<Self>, profile: Option<usize>) -> Call {
        Call {
            case: self.clone(),
            window: Window::whole(0..1),
            profile,
            tracks: None,
        }
    }

    /// Its calls in a profile, or why that profile does not take it.
    pub fn calls(
        self: &Rc<Self>,
        decoder: &Scheduler,
        profile: Option<usize>,
    ) -> Result<Vec<Call>> {
        match &self.input {
            Input::Latent(latent) => {
                let windows = decoder.windows(latent.length(), profile)?;
                let tracks = Some(decoder.tracks()?.clone());
                let call = |window| Call {
                    window,
                    tracks: tracks.clone(),
                    ..self.only_call(profile)
                };
                Ok(windows.into_iter().map(call).collect())
            }
            Input::Tensors(tensors) => {
                let inputs = decoder.session.fit(Tensors::clone(tensors))?;
                decoder
                    .session
                    .check_admits(&inputs, profile)
                    .map(|()| vec![self.only_call(profile)])
            }
        }
    }
}

#[derive(Clone)]
pub struct Call {
    pub case: Rc<Case>,
    pub window: Window,
    /// An engine's profile. None for a graph, whose profiles all compute alike.
    pub profile: Option<usize>,
    /// How a latent becomes the decoder's inputs.
    tracks: Option<Arc<Tracks>>,
}

impl Call {
    /// The only call of a case that is derived from another.
    pub fn derived(name: &str, origin: Origin, inputs: Tensors, profile: Option<usize>) -> Self {
        let (name, input) = (format!("derived/{name}"), Input::Tensors(Rc::new(inputs)));
        Rc::new(Case {
            name,
            input,
            origin,
        })
        .only_call(profile)
    }

    /// The same on other latents of its case.
    pub fn on(&self, span: Range<usize>) -> Self {
        Self {
            window: Window::whole(span),
            ..self.clone()
        }
    }

    pub fn inputs(&self) -> Result<Tensors> {
        match &self.case.input {
            Input::Latent(latent) => {
                let tracks = self.tracks.as_ref().context("the call has no layout")?;
                tracks.inputs(&**latent, self.window.span.clone())
            }
            Input::Tensors(tensors) => Ok(Tensors::clone(tensors)),
        }
    }

    /// The limiter gets the ceiling that it is held to and its own state, whatever a file says.
    pub fn decoder_inputs(&self) -> Result<Tensors> {
        let mut inputs = self.inputs()?;
        inputs.retain(|name, _| !crate::passes::limiter::is_binding(name));
        Ok(inputs)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.case, &other.case)
            && self.window.span == other.window.span
            && self.profile == other.profile
    }
}

/// `inputs`, with these values in place of their own.
pub fn replaced(inputs: &Tensors, values: impl IntoIterator<Item = (String, Tensor)>) -> Tensors {
    inputs.clone().into_iter().chain(values).collect()
}
