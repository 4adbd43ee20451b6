// Choose a point of a chart, or a range of it, by pointer or by keyboard.

const DRAG_PX = 6;

/** `point` and `open` get `{period, trace}`; `cover` and `zoom` get the first and the last period of a drag. */
export function steer(area, traces, { top, bars, point, open, cover, zoom }) {
  const periods = traces[0].values.length;
  const present = (period) => traces.filter((trace) => trace.values[period] !== null);
  const filled = [...Array(periods).keys()].filter((period) => present(period).length);
  let [at, pressed] = [null, null];

  const choose = (chosen) => point((at = chosen));

  function position(event) {
    const box = area.getBoundingClientRect();
    return { x: ((event.clientX - box.left) / box.width) * periods, level: ((box.bottom - event.clientY) / box.height) * top };
  }

  function nearest(event) {
    const { x, level } = position(event);
    const period = least(filled, (each) => Math.abs(each + 0.5 - x));
    const bar = bars && present(period).find((trace) => trace.levels[period] >= level);
    return { period, trace: bar || least(present(period), (trace) => Math.abs(trace.levels[period] - level)) };
  }

  function dragged(event) {
    if (!pressed || Math.abs(event.clientX - pressed.clientX) < DRAG_PX) return null;
    const ends = [pressed, event].map((end) => Math.min(Math.max(Math.floor(position(end).x), 0), periods - 1));
    return ends.sort((a, b) => a - b);
  }

  function goTo(index) {
    const period = filled[index] ?? at.period;
    choose({ period, trace: present(period).includes(at?.trace) ? at.trace : present(period)[0] });
  }

  function turn(by) {
    const rising = present(at.period).sort((a, b) => a.levels[at.period] - b.levels[at.period]);
    choose({ ...at, trace: rising[rising.indexOf(at.trace) + by] ?? at.trace });
  }

  const keys = {
    ArrowLeft: () => goTo(filled.indexOf(at.period) - 1),
    ArrowRight: () => goTo(filled.indexOf(at.period) + 1),
    Home: () => goTo(0),
    End: () => goTo(filled.length - 1),
    ArrowUp: () => turn(1),
    ArrowDown: () => turn(-1),
    Enter: () => open(at),
  };
  const leave = () => choose((pressed = null));
  const listeners = {
    pointerdown(event) {
      if (event.button) return;
      pressed = event;
      area.setPointerCapture(event.pointerId);
    },
    pointermove(event) {
      const range = dragged(event);
      choose(range ? null : nearest(event));
      if (range) cover(...range);
    },
    pointerup(event) {
      const range = dragged(event);
      if (range) zoom(...range);
      else if (pressed) open(nearest(event));
      pressed = null;
    },
    pointerleave: leave,
    blur: leave,
    focus: () => at || keys.End(),
    keydown(event) {
      if (!keys[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      (at ? keys[event.key] : keys.End)();
    },
  };
  for (const [name, listener] of Object.entries(listeners)) area.addEventListener(name, listener);
}

const least = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));
