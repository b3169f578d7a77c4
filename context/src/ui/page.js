// Draws /data.json once a second. All text goes in as text nodes, never as markup.
"use strict";

const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "text", "title"]);
const byId = (id) => document.getElementById(id);

function make(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

const exact = (n) => n.toLocaleString("en-US");
const brief = (n) => n.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const round = (n) => Number(n.toPrecision(3));
const span = (ms) => (ms < 1000 ? `${round(Number(ms.toFixed(2)))} ms` : ms < 120000 ? `${round(ms / 1000)} s` : `${round(ms / 60000)} min`);
const clock = (ms, precise) => new Date(ms).toLocaleTimeString("en-GB", precise ? { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 } : {});
const marked = (kind, text, is) => make("span", is ? { class: kind } : {}, text);

/** Fills a card, and hides its section if there is nothing to show. */
function fill(id, isEmpty, ...children) {
  byId(id).replaceChildren(...children);
  byId(id).closest("section").hidden = isEmpty;
}

function table(id, headings, rows) {
  const row = (tag) => (cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  fill(id, rows.length === 0, make("table", {}, row("th")(headings), ...rows.map(row("td"))));
}

function timeline(title, points, valueOf, format, limit) {
  const [width, height, left, top, bottom] = [280, 120, 46, 8, 102];
  const values = points.map(valueOf);
  const highest = Math.max(...values, limit ?? 0) || 1;
  const step = 10 ** Math.floor(Math.log10(highest)) / 2;
  const ceiling = Math.ceil((highest * 1.15) / step) * step;
  const [first, last] = [points[0].time_ms, points.at(-1).time_ms];
  const x = (time) => (last === first ? width : left + ((time - first) / (last - first)) * (width - left));
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  const rule = (kind, value) => make("line", { class: kind, x1: left, x2: width, y1: y(value), y2: y(value) });
  const label = (text, x, y, anchor, kind = "") => make("text", { x, y, "text-anchor": anchor, class: kind }, text);
  const path = `M${points.map((point, i) => `${x(point.time_ms)},${y(values[i])}`).join("L")}`;
  const chart = make("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    ...[0, ceiling / 2, ceiling].flatMap((value) => [rule("axis", value), label(value ? format(value) : "0", left - 5, y(value) + 4, "end")]),
    make("path", { class: "area", d: `${path}V${bottom}H${x(first)}Z` }),
    make("path", { class: "line", d: path }),
    ...(limit ? [rule("limit", limit), label("batch interval", left + 3, y(limit) - 4, "start", "limit")] : []),
    label(clock(first), left, height - 3, "start"), label(clock(last), width, height - 3, "end"));
  return make("div", { class: "card" }, make("div", { class: "caption" }, title), make("div", { class: "value" }, format(values.at(-1))), chart);
}

function graph(stages, blamed) {
  const [width, height, gapX, gapY] = [176, 72, 26, 14];
  const places = new Map();
  const filled = [];
  for (const stage of stages) {
    const parents = stage.parents.map((id) => places.get(id));
    const column = Math.max(-1, ...parents.map((parent) => parent.column)) + 1;
    const row = Math.max(filled[column] ?? 0, parents[0]?.row ?? 0);
    filled[column] = row + 1;
    places.set(stage.id, { column, row, x: 1 + column * (width + gapX), y: 1 + row * (height + gapY) });
  }
  const busiest = Math.max(...stages.map((stage) => stage.last.busy_ms)) || 1;
  const edges = stages.flatMap((stage) => stage.parents.map((id) => {
    const [from, to] = [places.get(id), places.get(stage.id)];
    const [x1, y1, x2, y2] = [from.x + width, from.y + height / 2, to.x, to.y + height / 2];
    return make("path", { class: "edge", d: `M${x1},${y1}C${x1 + gapX / 2},${y1} ${x2 - gapX / 2},${y2} ${x2 - 6},${y2}H${x2}l-4,-3m4,3l-4,3` });
  }));
  const nodes = stages.map(({ id, name, label, role, last }) => {
    const flow = [role !== "Source" && `${brief(last.records_in)} in`, role !== "Output" && `${brief(last.records_out)} out`];
    return make("g", { class: id === blamed ? "node blamed" : "node", transform: `translate(${places.get(id).x},${places.get(id).y})` },
      make("title", {}, label),
      make("rect", { class: "box", width, height, rx: 6 }),
      make("text", { class: "name", x: 10, y: 20 }, name.length > 20 ? `${name.slice(0, 19)}…` : name),
      make("text", { x: 10, y: 38 }, flow.filter(Boolean).join(" · ")),
      make("text", { x: 10, y: 53 }, span(last.busy_ms)),
      make("rect", { class: "share", x: 10, y: 60, height: 4, rx: 2, width: (last.busy_ms / busiest) * (width - 20) }));
  });
  const size = { width: filled.length * (width + gapX) - gapX + 2, height: Math.max(...filled) * (height + gapY) - gapY + 2 };
  return make("svg", size, ...edges, ...nodes);
}

/** The stages that a source's records can reach. */
function downstream(stages, source) {
  const reached = new Set([source.id]);
  return stages.filter((stage) => reached.has(stage.id) || (stage.parents.some((id) => reached.has(id)) && reached.add(stage.id)));
}

function draw({ verdict, job }) {
  document.body.className = verdict.status;
  document.title = `${verdict.headline} · ${job.app_name}`;
  byId("app").textContent = job.app_name;
  byId("headline").textContent = verdict.headline;
  byId("detail").textContent = verdict.detail;

  const { stages, timeline: points, interval_ms: interval } = job;
  const figure = (id, caption, value) => make("div", { class: "card" }, make("div", { class: "caption" }, caption), make("div", { class: "value", id }, value));
  fill("figures", stages.length === 0,
    figure("records", "Records", exact(job.records)),
    figure("batch-count", "Batches", exact(job.batches)),
    figure("interval", "Batch interval", span(interval)),
    figure("checkpoint", "Last checkpoint", job.last_checkpoint_ms === null ? "none" : clock(job.last_checkpoint_ms)));
  fill("timelines", points.length === 0, ...(points.length === 0 ? [] : [
    timeline("Input, records a second", points, (point) => (point.records * 1000) / point.span_ms, brief),
    timeline("Scheduling delay", points, (point) => point.scheduling_ms, span, interval),
    timeline("Processing time", points, (point) => point.processing_ms, span, interval),
    timeline("Total delay", points, (point) => point.total_ms, span, interval)]));
  fill("graph", stages.length === 0, stages.length === 0 ? "" : graph(stages, verdict.stage));

  table("sources", ["Source", "Records", "Lag", "Bad", "Late", "Slowed"], stages.filter((stage) => stage.role === "Source").map((source) => {
    const [bad, late] = ["bad", "late"].map((kind) => downstream(stages, source).reduce((sum, stage) => sum + stage.total[kind], 0));
    return [source.name, exact(source.total.records_out), exact(source.lag), marked("warn", exact(bad), bad), marked("warn", exact(late), late),
      marked("warn", source.throttled ? "yes" : "no", source.throttled)];
  }));
  table("state", ["Stage", "Entries", "Watermark (UTC)"], stages.filter((stage) => stage.state_size > 0 || stage.watermark_ms !== null)
    .map((stage) => [stage.name, exact(stage.state_size), new Date(stage.watermark_ms ?? NaN).toJSON()?.slice(0, 19).replace("T", " ") ?? "–"]));
  table("processes", ["Process", "Address", "Records", "In the last batch", "Busy in the last batch"],
    job.processes.map((process, index) => [`${index}${index === job.process ? " (this one)" : ""}`, process.address,
      exact(process.total_records), exact(process.records), span(process.busy_ms)]));
  fill("notices", job.notices.length === 0, ...job.notices.toReversed().map((notice) => make("p", {}, notice)));
  table("batches", ["Time", "Records", "Scheduling", "Processing", "Total", "Outputs"], job.recent.toReversed().map((batch) => {
    const total = batch.scheduling_ms + batch.processing_ms;
    const outputs = batch.outputs.map(({ name, duration_ms, error }) => make("div", error ? { class: "bad" } : {}, error ?? `${name} ${span(duration_ms)}`));
    const figures = batch.is_complete ? [exact(batch.records), span(batch.scheduling_ms), span(batch.processing_ms), marked("warn", span(total), total > interval)]
      : ["", span(batch.scheduling_ms), "", marked("bad", verdict.status === "failed" ? "failed" : "running", verdict.status === "failed")];
    return [clock(batch.time_ms, interval % 1000 !== 0), ...figures, make("div", {}, ...outputs)];
  }));
}

async function refresh() {
  let hasEnded = false;
  try {
    const token = decodeURIComponent(location.hash.slice(1));
    const response = await fetch("data.json", { headers: token ? { Authorization: `Bearer ${token}` } : {} });
    if (response.status === 401) {
      byId("headline").textContent = "This dashboard needs its token";
      byId("detail").textContent = "Add # and the token to the address.";
    } else {
      const data = await response.json();
      draw(data);
      hasEnded = ["stopped", "failed"].includes(data.verdict.status);
      byId("link").textContent = hasEnded ? "ended; reload to look again" : `live · ${clock(Date.now())}`;
    }
  } catch (error) {
    document.body.className = "";
    byId("headline").textContent = "No answer from the job";
    byId("detail").textContent = `What follows is the last that was heard. (${error.message})`;
    byId("link").textContent = "not connected";
  }
  if (!hasEnded) setTimeout(refresh, 1000);
}

refresh();
