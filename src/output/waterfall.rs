//! A trace as rows of bars.

use std::fmt::Write;

use criscope_proto::admin::{Span, SpanKind, Trace};
use criscope_proto::text::one_line;

use super::{LINE_LIMIT, millis};

const BAR_WIDTH: usize = 32;
const LABEL_LIMIT: usize = 48;

struct Row<'a> {
    span: &'a Span,
    label: String,
    from: f64,
    length: f64,
}

pub fn render(trace: &Trace) -> String {
    let origin = trace.spans.iter().map(|span| span.start).min().unwrap_or(trace.now);
    let row = |span| Row {
        span,
        label: label(span),
        from: span.start.duration_since(origin).as_millis_f64(),
        length: span.duration_ms.unwrap_or_else(|| trace.now.duration_since(span.start).as_millis_f64()),
    };
    let rows: Vec<_> = trace.spans.iter().filter(|span| span.kind != SpanKind::Pod).map(row).collect();
    let total = rows.iter().map(|row| row.from + row.length).fold(f64::MIN_POSITIVE, f64::max);
    let width = rows.iter().map(|row| row.label.chars().count()).max().unwrap_or(0);

    let pod = one_line(&format!("{}/{}", trace.namespace, trace.name), LINE_LIMIT);
    let mut out = format!("Pod {pod}, from {} UTC\nTrace {}\n\n", origin.strftime("%F %T"), trace.trace_id);
    let _ = writeln!(out, "{:>7}  {:width$}  {:>7}", "AT", "STEP", "TOOK");
    for row in &rows {
        let state = match (&row.span.duration_ms, &row.span.error) {
            (None, _) => " still running",
            (_, Some(_)) => " failed",
            _ => "",
        };
        let (at, took) = (millis(row.from), millis(row.length));
        let _ = writeln!(out, "{at:>7}  {:width$}  {took:>7}  |{:BAR_WIDTH$}|{state}", row.label, bar(row, total));
        if let Some(error) = &row.span.error {
            let _ = writeln!(out, "{:9}└ {}", "", one_line(error, LINE_LIMIT));
        }
    }
    if trace.dropped_spans > 0 {
        let _ = writeln!(out, "\n{} steps from the middle are no longer kept.", trace.dropped_spans);
    }
    out
}

fn label(span: &Span) -> String {
    let name = if span.kind == SpanKind::Call { span.name.rsplit('/').next().unwrap_or_default() } else { &span.name };
    let label = one_line(&format!("{name} {}", span.detail.as_deref().unwrap_or_default()), LABEL_LIMIT);
    if span.kind == SpanKind::Gap { format!("({label})") } else { label }
}

fn bar(row: &Row<'_>, total: f64) -> String {
    let column = |at: f64| (at / total * BAR_WIDTH as f64).round() as usize;
    let from = column(row.from).min(BAR_WIDTH - 1);
    let length = column(row.from + row.length).clamp(from + 1, BAR_WIDTH) - from;
    let fill = if row.span.kind == SpanKind::Gap { "·" } else { "█" };
    let tip = if row.span.duration_ms.is_none() { "▶" } else { fill };
    " ".repeat(from) + &fill.repeat(length - 1) + tip
}
