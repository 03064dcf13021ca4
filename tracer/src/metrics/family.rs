//! A metric and its samples, apart from any encoding.

use nvmelag_core::model::Histogram;

/// The names and values of a sample's labels.
pub type Labels = Vec<(&'static str, String)>;

/// `labels!(device = name, op = op)`.
macro_rules! labels {
    ($($name:ident = $value:expr),*) => { vec![$((stringify!($name), $value.to_string())),*] };
}
pub(super) use labels;

/// A label's value. To Prometheus, an empty one is absent.
pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A metric's type, with a value for each set of labels.
#[derive(Debug)]
pub enum Samples {
    Counter(Vec<(Labels, f64)>),
    Gauge(Vec<(Labels, f64)>),
    Histogram(Vec<(Labels, Histogram)>),
}

/// One metric and all its samples.
#[derive(Debug)]
pub struct Family {
    /// Without a counter's `_total`.
    pub name: String,
    pub help: &'static str,
    pub samples: Samples,
}

/// Gathers the families of a scrape, in the order in which they are added. Each name gets the prefix `nvmelag_`.
#[derive(Default)]
pub struct Families(pub Vec<Family>);

impl Families {
    fn add(&mut self, name: &str, help: &'static str, samples: Samples) {
        self.0.push(Family { name: format!("nvmelag_{name}"), help, samples });
    }

    pub fn counter(
        &mut self,
        name: &str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        self.amount(name, help, samples.into_iter().map(|(labels, count)| (labels, count as f64)));
    }

    /// A counter of something that need not be whole.
    pub fn amount(
        &mut self,
        name: &str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.add(name, help, Samples::Counter(samples.into_iter().collect()));
    }

    pub fn gauge<V: Into<f64>>(
        &mut self,
        name: &str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, V)>,
    ) {
        self.add(
            name,
            help,
            Samples::Gauge(samples.into_iter().map(|(labels, value)| (labels, value.into())).collect()),
        );
    }

    pub fn histogram<'a>(
        &mut self,
        name: &str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, &'a Histogram)>,
    ) {
        self.add(
            name,
            help,
            Samples::Histogram(
                samples.into_iter().map(|(labels, values)| (labels, values.clone())).collect(),
            ),
        );
    }
}
