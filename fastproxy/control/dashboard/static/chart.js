import { h, update } from "./dom.js";
import { clock, day, minute, moment } from "./format.js";

const HEIGHT = 190;
const DAY_SECONDS = 86_400;

/**
 * A card with a time chart. Each series is `{label, tone, shape}`, where the shape is "bars",
 * "area", "line" or "dashes". `format` writes a value, and `tick` one on the axis.
 */
export function chartCard(title, series, { format, tick = format, ticksAt, signal }) {
  const caption = h("span.muted");
  const legend = h("div.legend");
  const tooltip = h("div.tooltip", { hidden: true });
  const frame = h("div.chart", { role: "img" });
  const key = ({ label, tone, shape }) => h(`span.key.${tone}.${shape}`, label);
  let step = 1;

  // A canvas can't read a CSS variable, nor resolve light-dark().
  const colour =
    (name, opacity = 1) =>
    () => {
      const probe = document.body.appendChild(h("span"));
      probe.style.color = `var(--${name})`;
      const channels = getComputedStyle(probe)
        .color.match(/[\d.]+/g)
        .slice(0, 3);
      probe.remove();
      return `rgb(${channels.join(" ")} / ${opacity})`;
    };

  function showTooltip({ cursor, data, over }) {
    tooltip.hidden = cursor.idx == null;
    if (tooltip.hidden) return;
    const lines = series.map((each, index) => {
      const value = data[index + 1][cursor.idx];
      return value != null && h("div", key(each), h("b", format(value)));
    });
    update(tooltip, h("div.muted", moment(data[0][cursor.idx] * 1000)), lines);
    tooltip.classList.toggle("left", cursor.left > over.clientWidth / 2);
  }

  const axis = {
    stroke: colour("muted"),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
  };
  const plot = new uPlot(
    {
      width: 300,
      height: HEIGHT,
      padding: [10, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: {
        x: { range: ({ data: [times] }) => [times[0] - step / 2, times.at(-1) + step / 2] },
        y: { range: (_, low, high) => [0, high > 0 ? high * 1.1 : 1] },
      },
      axes: [
        { ...axis, size: 26, space: 70, grid: { show: false }, values: timeTicks },
        {
          ...axis,
          size: (_, labels) =>
            22 + 6.5 * Math.max(3, ...(labels ?? []).map((label) => label.length)),
          space: 36,
          incrs: ticksAt,
          grid: { stroke: colour("line"), width: 1 },
          values: (_, values) => values.map((value) => tick(value)),
        },
      ],
      series: [{}, ...series.map((each) => appearance(each, colour))],
      hooks: { setCursor: [showTooltip] },
    },
    [[], ...series.map(() => [])],
    frame,
  );
  plot.over.append(tooltip);

  const resizing = new ResizeObserver(
    () => frame.clientWidth && plot.setSize({ width: frame.clientWidth, height: HEIGHT }),
  );
  resizing.observe(frame);
  addEventListener("themechange", () => plot.redraw(), { signal });
  signal.addEventListener("abort", () => {
    resizing.disconnect();
    plot.destroy();
  });

  return {
    node: h("section.card", h("h2", title, caption), frame, legend),
    draw(times, columns, stepSeconds, summary) {
      step = stepSeconds;
      update(caption, summary);
      update(
        legend,
        series.filter((_, index) => columns[index].some((value) => value != null)).map(key),
      );
      frame.setAttribute("aria-label", `${title}: ${summary}`);
      plot.setData([times, ...columns]);
    },
  };
}

function appearance({ tone, shape }, colour) {
  if (shape === "bars") {
    const paths = uPlot.paths.bars({ size: [0.72, 28] });
    return { paths, width: 0, fill: colour(tone, 0.9), points: { show: false } };
  }
  return {
    stroke: colour(tone),
    width: shape === "dashes" ? 1.5 : 2,
    dash: shape === "dashes" ? [6, 6] : undefined,
    fill: shape === "area" ? colour(tone, 0.1) : undefined,
    points: { show: shape !== "dashes", size: 5, fill: colour(tone), filter: lonePoints },
  };
}

/** A value without a neighbour has no line to show it. */
function lonePoints({ data }, series) {
  const values = data[series];
  return [...values.keys()].filter(
    (at) => values[at] != null && values[at - 1] == null && values[at + 1] == null,
  );
}

function timeTicks(_plot, times, _axis, _space, secondsApart) {
  const format = secondsApart >= DAY_SECONDS ? day : secondsApart >= 60 ? minute : clock;
  return times.map((time) => format(time * 1000));
}
