"""Draw charts as inline SVG."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from xml.etree.ElementTree import Element

import numpy as np
from numpy import ndarray as Array

from clicktide.reports.html import create_element

COLORS = ("#1f63b0", "#d9730d", "#2a8c5a", "#a23b9c", "#c23838", "#6b7280", "#0e93a8", "#8a6d1a")
_GRID_COLOR = "#e3e8ee"
_REFERENCE_LINE_COLOR = "#8894a4"

# The edges of the plot area inside the view box, in pixels.
_VIEW_BOX = "0 0 480 266"
_PLOT_LEFT = 58
_PLOT_RIGHT = 458
_PLOT_TOP = 10
_PLOT_BOTTOM = 226

_MAX_X_TITLE_CHARACTERS = 40
_MAX_Y_TITLE_CHARACTERS = 32
_MAX_TICK_INTERVALS = 6
_Y_MARGIN_FRACTION = 0.05
_MAX_RADIUS_WITHOUT_OUTLINE = 3
_RELATIVE_TOLERANCE = 1e-9


@dataclass
class Axis:
    """The settings of one axis of a `Chart`.

    Attributes:
        title: The axis title.
        format_tick: Returns the label of a tick's value.
        ticks: The values to label. If none is in the axis range, round numbers are used.
        included_values: Values that the axis range must contain, in addition to the data.
    """

    title: str
    format_tick: Callable[[float], str] = "{:g}".format
    ticks: Sequence[float] = ()
    included_values: Sequence[float] = ()


class Chart:
    """An SVG chart with two linear axes. Draw on it in data coordinates, and then convert it to a `<figure>`.

    Args:
        title: The caption.
        x_axis: The horizontal axis.
        y_axis: The vertical axis.
        xs: The values that the horizontal axis must cover. Those that are not finite are ignored.
        ys: The same for the vertical axis.

    >>> values = np.array([0.0, 1.0])
    >>> chart = Chart("Identity", Axis("x"), Axis("y"), values, values)
    >>> chart.draw_line(values, values, COLORS[0], "y = x")
    >>> chart.to_figure().find("svg/polyline").get("points")
    '58.0,216.2 458.0,19.8'
    """

    def __init__(self, title: str, x_axis: Axis, y_axis: Axis, xs: Array, ys: Array) -> None:
        self._title = title
        self._x_range = _compute_range(np.append(xs, x_axis.included_values), margin_fraction=0)
        self._y_range = _compute_range(np.append(ys, y_axis.included_values), _Y_MARGIN_FRACTION)
        self._elements: list[Element] = []
        self._legend_entries: list[Element] = []
        self._draw_axes(x_axis, y_axis)

    def draw_line(self, xs: Array, ys: Array, color: str, label: str = "", is_dashed: bool = False) -> None:
        """Draw a line in `color` through the finite points of `xs` and `ys`. A `label` adds a legend entry."""
        polyline = create_element(
            "polyline",
            points=self._format_points(xs, ys),
            fill="none",
            stroke_linejoin="round",
            stroke=color,
            stroke_width=1.2 if is_dashed else 2,
            stroke_dasharray="4 4" if is_dashed else "none",
        )
        self._elements.append(polyline)
        if len(xs) == 1:
            self.draw_points(xs, ys, color)
        self._add_legend_entry(label, color)

    def draw_series(self, series: Mapping[str, tuple[Array, Array]]) -> None:
        """Draw a line for each label and its (xs, ys) in `series`. The first is on top, and first in the legend."""
        colors = {label: COLORS[index % len(COLORS)] for index, label in enumerate(series)}
        for label, color in reversed(colors.items()):
            self.draw_line(*series[label], color)
        for label, color in colors.items():
            self._add_legend_entry(label, color)

    def draw_reference_line(self, y: float) -> None:
        """Draw a dashed horizontal line at `y`."""
        self.draw_line(np.array(self._x_range), np.array([y, y]), _REFERENCE_LINE_COLOR, is_dashed=True)

    def draw_band(self, xs: Array, lows: Array, highs: Array, color: str) -> None:
        """Shade the area between `lows` and `highs` along `xs` in a translucent `color`."""
        points = self._format_points(np.append(xs, xs[::-1]), np.append(lows, highs[::-1]))
        self._elements.append(create_element("polygon", points=points, fill=color, opacity=0.15))

    def draw_points(self, xs: Array, ys: Array, color: str, label: str = "", radius: float = 3.5) -> None:
        """Draw the points of `xs` and `ys` that are in range, with `radius` pixels. A `label` adds a legend entry."""
        x_min, x_max = self._x_range
        y_min, y_max = self._y_range
        outline = "white" if radius > _MAX_RADIUS_WITHOUT_OUTLINE else "none"
        for x, y in zip(xs, ys, strict=True):
            if x_min <= x <= x_max and y_min <= y <= y_max:
                circle = create_element(
                    "circle", cx=self._scale_x(x), cy=self._scale_y(y), r=radius, fill=color, stroke=outline
                )
                self._elements.append(circle)
        self._add_legend_entry(label, color)

    def draw_heatmap(self, xs: Array, ys: Array, colors: Sequence[str]) -> None:
        """Draw a heatmap. `xs` and `ys` are the centers of the cells of a regular grid, and `colors` their fills."""
        width = np.diff(np.unique(xs))[0]
        height = np.diff(np.unique(ys))[0]
        corner_x_offsets = width / 2 * np.array([-1, 1, 1, -1])
        corner_y_offsets = height / 2 * np.array([-1, -1, 1, 1])
        for x, y, color in zip(xs, ys, colors, strict=True):
            points = self._format_points(x + corner_x_offsets, y + corner_y_offsets)
            self._elements.append(create_element("polygon", points=points, fill=color, stroke=color))

    def to_figure(self) -> Element:
        """Return a `<figure>` with the caption, the SVG and the legend."""
        svg = create_element("svg", *self._elements, viewBox=_VIEW_BOX, role="img", aria_label=self._title)
        return create_element(
            "figure", create_element("figcaption", self._title), svg, create_element("div", *self._legend_entries)
        )

    def _draw_axes(self, x_axis: Axis, y_axis: Axis) -> None:
        elements = self._elements
        for value in _choose_ticks(y_axis, *self._y_range):
            y = self._scale_y(value)
            elements.append(create_element("line", x1=_PLOT_LEFT, x2=_PLOT_RIGHT, y1=y, y2=y, stroke=_GRID_COLOR))
            elements.append(
                create_element("text", y_axis.format_tick(value), x=_PLOT_LEFT - 6, y=y + 4, text_anchor="end")
            )
        for value in _choose_ticks(x_axis, *self._x_range):
            x = self._scale_x(value)
            elements.append(
                create_element("text", x_axis.format_tick(value), x=x, y=_PLOT_BOTTOM + 16, text_anchor="middle")
            )
        x_title = x_axis.title[:_MAX_X_TITLE_CHARACTERS]
        y_title = y_axis.title[:_MAX_Y_TITLE_CHARACTERS]
        center_x = (_PLOT_LEFT + _PLOT_RIGHT) / 2
        center_y = (_PLOT_TOP + _PLOT_BOTTOM) // 2
        elements.append(create_element("text", x_title, x=center_x, y=_PLOT_BOTTOM + 33, text_anchor="middle"))
        elements.append(
            create_element("text", y_title, transform=f"translate(11 {center_y}) rotate(-90)", text_anchor="middle")
        )

    def _add_legend_entry(self, label: str, color: str) -> None:
        if label:
            self._legend_entries.append(
                create_element("span", create_element("i", style=f"background:{color}"), label, class_="key")
            )

    def _format_points(self, xs: Array, ys: Array) -> str:
        finite_points = ((x, y) for x, y in zip(xs, ys, strict=True) if np.isfinite(x + y))
        return " ".join(f"{self._scale_x(x)},{self._scale_y(y)}" for x, y in finite_points)

    def _scale_x(self, x: float) -> float:
        return round(float(np.interp(x, self._x_range, (_PLOT_LEFT, _PLOT_RIGHT))), 1)

    def _scale_y(self, y: float) -> float:
        return round(float(np.interp(y, self._y_range, (_PLOT_BOTTOM, _PLOT_TOP))), 1)


def create_line_chart(title: str, x_axis: Axis, y_axis: Axis, series: Mapping[str, tuple[Array, Array]]) -> Chart:
    """Return a `Chart` whose axes cover `series`, with a line for each label and its (xs, ys).

    >>> xs = np.arange(3)
    >>> chart = create_line_chart("Powers", Axis("x"), Axis("y"), {"square": (xs, xs**2), "cube": (xs, xs**3)})
    >>> list(chart.to_figure().find("div").itertext())
    ['square', 'cube']
    """
    all_xs = np.concatenate([xs for xs, _ in series.values()])
    all_ys = np.concatenate([ys for _, ys in series.values()])
    chart = Chart(title, x_axis, y_axis, all_xs, all_ys)
    chart.draw_series(series)
    return chart


def _compute_range(values: Array, margin_fraction: float) -> tuple[float, float]:
    """Return a range of positive length around the finite `values`, extended by `margin_fraction` at both ends."""
    finite_values = values[np.isfinite(values)]
    low, high = (float(finite_values.min()), float(finite_values.max())) if len(finite_values) else (0.0, 1.0)
    is_constant = high - low <= _RELATIVE_TOLERANCE * abs(high)
    if is_constant:
        margin = abs(high) * 1e-3 or 1
        return low - margin, high + margin
    margin = (high - low) * margin_fraction
    return low - margin, high + margin


def _choose_ticks(axis: Axis, low: float, high: float) -> list[float]:
    """Return the `axis.ticks` from `low` to `high`, or else the multiples of 1, 2 or 5 times a power of ten."""
    if ticks := [tick for tick in axis.ticks if low <= tick <= high]:
        return ticks
    min_step = (high - low) / _MAX_TICK_INTERVALS
    magnitude = 10 ** floor(log10(min_step))
    step = next(factor for factor in (1, 2, 5, 10) if factor >= min_step / magnitude) * magnitude
    first_multiple = ceil(low / step - _RELATIVE_TOLERANCE)
    last_multiple = floor(high / step + _RELATIVE_TOLERANCE)
    return [multiple * step for multiple in range(first_multiple, last_multiple + 1)]
