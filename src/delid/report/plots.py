"""The roofline, the timeline and plain curves, for either chip."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from delid.report.quantities import plain, quantity
from delid.report.svg import COLOURS, KEY_LINE, element, key_line, label, picture, rule, tooltip

_WIDTH = 720
_ROOFLINE_LEFT, _ROOFLINE_TOP, _ROOFLINE_BOTTOM, _RIGHT = 84, 12, 320, 704
_LANES_LEFT, _LANE_HEIGHT, _STRIPS_HEIGHT = 110, 26, 384
_THINNEST = 2.0
_MOST_NUMBERED, _DOT_RADIUS = 20, 7


@dataclass(frozen=True)
class Roof:
    name: str
    operations_per_second: float
    bytes_per_second: float

    @property
    def ridge(self) -> float:
        return self.operations_per_second / self.bytes_per_second

    def at(self, intensity: float) -> float:
        return min(self.operations_per_second, intensity * self.bytes_per_second)


@dataclass(frozen=True)
class Point:
    name: str
    intensity: float
    """Operations for each byte."""
    operations_per_second: float
    share: float = 1.0
    """Of the whole time. It sets the size of the mark, and its place in the key."""


@dataclass(frozen=True)
class Span:
    lane: str
    start: float
    seconds: float
    name: str
    colour: int | None = None
    """By default, that of its lane."""


@dataclass(frozen=True)
class Curve:
    name: str
    points: Sequence[tuple[float, float]]
    marks: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float

    @staticmethod
    def over(values: Sequence[float], start: float, end: float) -> "_Axis":
        low, high = min(values, default=0.0), max(values, default=0.0)
        return _Axis(low, high, start, end) if low < high else _Axis(low - 1, high + 1, start, end)

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)


@dataclass(frozen=True)
class _LogAxis:
    decades: range
    start: float
    end: float

    @staticmethod
    def over(values: Sequence[float], start: float, end: float) -> "_LogAxis":
        low, high = math.floor(math.log10(min(values) / 1.5)), math.ceil(math.log10(max(values) * 1.5))
        return _LogAxis(range(low, high + 1), start, end)

    def __call__(self, value: float) -> float:
        return self.start + (math.log10(value) - self.decades[0]) / (len(self.decades) - 1) * (self.end - self.start)


def roofline(roofs: Sequence[Roof], points: Sequence[Point]) -> str:
    """Points that do no operations, or move no bytes, have no place on it and are left out."""
    shown = [point for point in points if 0 < point.intensity < math.inf and 0 < point.operations_per_second < math.inf]
    intensities = [point.intensity for point in shown] + [roof.ridge * by for roof in roofs for by in (0.1, 2)]
    x = _LogAxis.over(intensities, _ROOFLINE_LEFT, _RIGHT)
    ends = (10.0 ** x.decades[0], 10.0 ** x.decades[-1])
    rates = [point.operations_per_second for point in shown] + [roof.at(end) for roof in roofs for end in ends]
    y = _LogAxis.over(rates, _ROOFLINE_BOTTOM, _ROOFLINE_TOP)
    parts = list(_log_grid(x, y))
    for index, roof in enumerate(roofs):
        colour, legend_y = COLOURS[(index + 1) % len(COLOURS)], _ROOFLINE_BOTTOM + 56 + 18 * index
        corners = " ".join(f"{x(at):.1f},{y(roof.at(at)):.1f}" for at in (ends[0], roof.ridge, ends[1]))
        limits = f"{quantity(roof.operations_per_second, 'OP/s')} on {quantity(roof.bytes_per_second, 'B/s')}"
        parts += [
            element("polyline", points=corners, fill="none", stroke=colour, stroke_width=2),
            element("rect", x=_ROOFLINE_LEFT, y=legend_y - 6, width=18, height=3, fill=colour),
            label(_ROOFLINE_LEFT + 26, legend_y, f"{roof.name}: {limits}, ridge at {plain(roof.ridge)}", "start"),
        ]
    dots, bottom = _dots(shown, x, y), _ROOFLINE_BOTTOM + 46 + 18 * len(roofs)
    for number, dot in enumerate(dots, 1):
        parts += _mark(dot, number if number <= _MOST_NUMBERED else None)
        if number <= _MOST_NUMBERED:
            parts += key_line(_ROOFLINE_LEFT, bottom + KEY_LINE * number, number, dot.points[0].name, dot.remark)
    if others := dots[_MOST_NUMBERED:]:
        share = sum(dot.share for dot in others)
        rest = f"The {len(others)} small dots have {share:.0%} of the time. Point at one for its name."
        parts.append(label(_ROOFLINE_LEFT + 8, bottom + KEY_LINE * (_MOST_NUMBERED + 1), rest, "start"))
    return picture(_WIDTH, bottom + 8 + KEY_LINE * min(len(dots), _MOST_NUMBERED + 1), "Roofline", parts)


def timeline(lanes: Sequence[str], spans: Sequence[Span]) -> str:
    end = max((span.start + span.seconds for span in spans), default=0) or 1
    scale, bottom = (_RIGHT - 20 - _LANES_LEFT) / end, _LANE_HEIGHT * len(lanes) + 4
    parts = [label(_LANES_LEFT - 8, _LANE_HEIGHT * row + 19, lane, "end") for row, lane in enumerate(lanes)]
    parts += _time_axis(end, scale, 0, bottom)
    for row, lane in enumerate(lanes):
        for span in _merged([span for span in spans if span.lane == lane and span.seconds], _THINNEST / scale):
            box = {"x": _LANES_LEFT + span.start * scale, "width": max(span.seconds * scale, _THINNEST)}
            hint = tooltip(f"{span.name}: {quantity(span.seconds, 's')}")
            fill = COLOURS[(row if span.colour is None else span.colour) % len(COLOURS)]
            # A sliver would vanish, so a short span keeps its area by being lower.
            height = max(20 * min(span.seconds * scale / _THINNEST, 1.0), 3.0)
            parts.append(element("rect", hint, y=_LANE_HEIGHT * row + 24 - height, height=height, fill=fill, **box))
    return picture(_WIDTH, bottom + 24, "Timeline", parts)


def strips(lanes: Sequence[str], spans: Sequence[Span], legend: Sequence[str]) -> str:
    """A timeline of many thin lanes, only some of which are named."""
    end = max((span.start + span.seconds for span in spans), default=0) or 1
    height, rows = max(min(_STRIPS_HEIGHT // len(lanes), 16), 4), {lane: row for row, lane in enumerate(lanes)}
    scale, bottom, every = (_RIGHT - 20 - _LANES_LEFT) / end, 26 + height * len(lanes), 1 << (15 // height).bit_length()
    parts = [label(_LANES_LEFT - 8, 35 + height * row, lane, "end") for lane, row in rows.items() if row % every == 0]
    for index, name in enumerate(legend):
        parts += _legend(_LANES_LEFT + 102 * index, 14, name, COLOURS[index % len(COLOURS)])
    parts += _time_axis(end, scale, 26, bottom)
    for span in spans:
        box = {"x": _LANES_LEFT + span.start * scale, "y": 26 + height * rows[span.lane], "width": span.seconds * scale}
        hint, fill = tooltip(f"{span.lane}: {span.name}"), COLOURS[(span.colour or 0) % len(COLOURS)]
        parts.append(element("rect", hint, height=height - 1, fill=fill, **box))
    return picture(_WIDTH, bottom + 24, "Timeline of warps", parts)


def _legend(x: float, y: float, name: str, colour: str) -> list[str]:
    return [element("rect", x=x, y=y - 9, width=9, height=9, fill=colour), label(x + 12, y, name, "start")]


def _time_axis(end: float, scale: float, top: float, bottom: float) -> Iterator[str]:
    for tick in _ticks(0, end, 8):
        at = _LANES_LEFT + tick * scale
        yield from (rule(at, top, at, bottom), label(at, bottom + 16, quantity(tick, "s")))


def curves(series: Sequence[Curve], x_title: str, width: int = _WIDTH, height: int = 300) -> str:
    """On linear axes. Points that are not finite are left out."""
    drawn = [point for curve in series for point in _finite(curve.points)]
    x = _Axis.over([point[0] for point in drawn], 58, width - 16)
    y = _Axis.over([point[1] for point in drawn], height - 38, 26)
    parts = [label((x.start + x.end) / 2, height - 6, x_title)]
    for tick in _ticks(x.low, x.high, width // 60):
        parts += [rule(x(tick), y.start, x(tick), y.end), label(x(tick), y.start + 15, f"{tick:.6g}")]
    for tick in _ticks(y.low, y.high, height // 36):
        parts += [rule(x.start, y(tick), x.end, y(tick)), label(x.start - 6, y(tick) + 4, f"{tick:.6g}", "end")]
    for index, curve in enumerate(series):
        colour, path = (
            COLOURS[index % len(COLOURS)],
            " ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in _finite(curve.points)),
        )
        parts.append(
            label(x.start + (x.end - x.start) * index / len(series), 15, f"■ {curve.name}", "start", fill=colour)
        )
        parts.append(element("polyline", points=path, fill="none", stroke=colour, stroke_width=1.5))
        for a, b in _finite(curve.marks):
            parts.append(element("circle", tooltip(f"{a:g} → {b:.5g}"), cx=x(a), cy=y(b), r=2, fill="currentColor"))
    return picture(width, height, ", ".join(curve.name for curve in series), parts)


def _finite(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    return [point for point in points if all(map(math.isfinite, point))]


def _log_grid(x: _LogAxis, y: _LogAxis) -> Iterator[str]:
    for value in (10.0**decade for decade in x.decades):
        yield rule(x(value), y.start, x(value), y.end)
        yield label(x(value), y.start + 16, plain(value), "end" if x(value) == x.end else "middle")
    for value in (10.0**decade for decade in y.decades):
        yield rule(x.start, y(value), x.end, y(value))
        yield label(x.start - 6, y(value) + 4, quantity(value, "OP/s"), "end")
    yield label((x.start + x.end) / 2, y.start + 34, "operations for each byte of DRAM traffic")


@dataclass(frozen=True)
class _Dot:
    x: float
    y: float
    points: list[Point]

    @property
    def share(self) -> float:
        return sum(point.share for point in self.points)

    @property
    def remark(self) -> str:
        others = f"with {len(self.points) - 1} more, " if self.points[1:] else ""
        first = self.points[0]
        return (
            f"{others}{self.share:.0%} of the time"
            if first.share < 1
            else quantity(first.operations_per_second, "OP/s")
        )


def _dots(points: Sequence[Point], x: _LogAxis, y: _LogAxis) -> list[_Dot]:
    """Points that would cover each other share a dot. The largest comes first."""
    dots: list[_Dot] = []
    for point in sorted(points, key=lambda point: -point.share):
        at = x(point.intensity), y(point.operations_per_second)
        dot = next((each for each in dots if math.dist(at, (each.x, each.y)) < 2 * _DOT_RADIUS), None)
        if dot is None:
            dots.append(dot := _Dot(*at, []))
        dot.points.append(point)
    return sorted(dots, key=lambda dot: -dot.share)


def _mark(dot: _Dot, number: int | None) -> Iterator[str]:
    hints = [
        f"{point.name}: {plain(point.intensity)} a byte, {quantity(point.operations_per_second, 'OP/s')}"
        for point in dot.points[:_MOST_NUMBERED]
    ]
    radius = _DOT_RADIUS + 4 * math.sqrt(dot.share) if number else 3
    yield element("circle", tooltip("\n".join(hints)), cx=dot.x, cy=dot.y, r=radius, fill=COLOURS[0], opacity="0.85")
    if number:
        yield label(dot.x, dot.y + 3.5, str(number), fill="#fff", font_size=10, font_weight=600, pointer_events="none")


def _ticks(low: float, high: float, most: int) -> list[float]:
    least_step = (high - low) / most
    decade = 10.0 ** math.floor(math.log10(least_step))
    step = next(decade * factor for factor in (1, 2, 5, 10, 20) if decade * factor >= least_step)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _merged(spans: Sequence[Span], pixel: float) -> Iterator[Span]:
    """Spans that start within `pixel` become one of their total length, which bounds the size of the picture."""
    group: list[Span] = []
    for span in (*sorted(spans, key=lambda span: span.start), None):
        if group and (span is None or span.start - group[0].start >= pixel or span.seconds >= pixel):
            name = f"{group[0].name} and {len(group) - 1} more" if len(group) > 1 else group[0].name
            yield replace(group[0], seconds=sum(member.seconds for member in group), name=name)
            group = []
        if span is not None:
            group.append(span)
