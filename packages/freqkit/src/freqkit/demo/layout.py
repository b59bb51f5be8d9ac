"""Builds the Gradio components of a page, and connects them to its commands."""

import html
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from freqkit.demo.page import EXAMPLE_DIRECTORY, Checkbox, Choice, Control, ImageInput, Mask, Page, Slider, Tab
from freqkit.demo.workspace import Workspaces, read_upload
from freqkit.errors import UserError

# Gradio checks its cached files at the first interval, and deletes those that are older than the second.
CACHE_SECONDS = (300, 3600)
CSS = """
.gradio-container { width: 100% !important; max-width: 1280px !important; margin: auto; }
.result .image-frame, .result img { width: 100%; height: 100%; object-fit: contain; }
.message p { border-left: 4px solid var(--error-border-color); padding: 8px 12px; overflow-wrap: anywhere; }
.script textarea { font-family: var(--font-mono); font-size: var(--text-sm); }
.results { position: sticky; top: 8px; align-self: flex-start; }
.gallery-item img, .gallery-item .gallery { width: 44px !important; height: 44px !important; min-width: 0 !important; }
/* On a phone, the result stays in view above the controls. */
@media (max-width: 700px) {
    .results { display: contents !important; }
    .results > * { flex: 1 1 100% !important; }
    .results > .message { order: -2; }
    .results > .primary { order: -1; position: sticky !important; top: 0; z-index: 900; height: 250px !important; }
}
"""


def create_blocks(page: Page, workspaces: Workspaces) -> gr.Blocks:
    """Return the Gradio app of `page`."""
    with gr.Blocks(title=page.title, analytics_enabled=False, delete_cache=CACHE_SECONDS) as blocks:
        gr.Markdown(f"# {page.title}\n\n{page.description}")
        for index, tab in enumerate(page.tabs):
            with gr.Tab(tab.title) as container:
                _add_tab(tab, workspaces, container.select, *([] if index else [blocks.load]))
        with gr.Accordion("Credits of the examples", open=False):
            gr.Markdown((EXAMPLE_DIRECTORY / "CREDITS.md").read_text(encoding="utf-8"))
    return blocks


def _add_tab(tab: Tab, workspaces: Workspaces, *show_events: Callable[..., Any]) -> None:
    with gr.Row():
        with gr.Column(min_width=300):
            components = _add_controls(tab)
        with gr.Column(min_width=300, elem_classes="results"):
            message = gr.HTML(elem_classes="message", visible=False)
            images = [
                gr.Image(label=label, height=420, buttons=["download", "fullscreen"], elem_classes=classes)
                for label, classes in zip(tab.outputs, (["result", "primary"], ["result"]), strict=False)
            ]
            script = gr.Textbox(label="Command", buttons=["copy"], lines=4, interactive=False, elem_classes="script")
            inputs = gr.File(
                label="Its input files", file_count="multiple", interactive=False, visible=False, elem_classes="inputs"
            )

    def update_result(*payloads: Any) -> list[Any]:
        try:
            values = {
                name: _read_value(control, components[name], payload)
                for (name, control), payload in zip(tab.controls.items(), payloads, strict=True)
            }
            result = workspaces.run_tab(tab, values)
        except (UserError, OSError) as error:
            alert = gr.update(value=f'<p role="alert">{html.escape(str(error))}</p>', visible=True)
            return [alert, *[None] * len(images), "", gr.update(value=None, visible=False)]
        files = gr.update(value=list(map(str, result.inputs)), visible=bool(result.inputs))
        return [gr.update(value="", visible=False), *result.images, result.script, files]

    # Gradio's preprocessing would open an upload with every decoder of Pillow, and hide the cause of a failure.
    gr.on(
        [*show_events, *(component.change for component in components.values())],
        update_result,
        list(components.values()),
        [message, *images, script, inputs],
        preprocess=False,
        trigger_mode="always_last",
        concurrency_id="commands",
        api_visibility="private",
        show_progress="minimal",
        show_progress_on=images[0],
    )


def _add_controls(tab: Tab) -> dict[str, Any]:
    """Add the required uploads side by side, and then the other controls. Return their components in order."""
    components = {}
    with gr.Row():
        for name, control in tab.controls.items():
            if isinstance(control, ImageInput) and not control.optional:
                components[name] = _create_component(control)
    for name, control in tab.controls.items():
        if isinstance(control, Mask):
            components[name] = _create_canvas(control.label, components[control.image])
        elif name not in components:
            components[name] = _create_component(control)
    return {name: components[name] for name in tab.controls}


def _create_canvas(label: str, image: gr.Image) -> gr.State:
    """Add a canvas over `image`, and return the state that holds its mask."""
    brush, mask = gr.Brush(colors=["#ff00ff"], color_mode="fixed"), gr.State()
    options: dict[str, Any] = {"sources": [], "transforms": [], "layers": False, "buttons": [], "height": 360}
    canvas = gr.ImageEditor(
        _read_background(image.value), label=label, type="pil", format="png", brush=brush, **options
    )
    image.change(_read_background, image, canvas, preprocess=False, api_visibility="private")
    image.change(lambda: None, None, mask, api_visibility="private")
    # The canvas sends no change event for its first stroke.
    gr.Button("Apply the mask", variant="primary").click(_extract_mask, canvas, mask, api_visibility="private")
    return mask


def _create_component(control: ImageInput | Slider | Choice | Checkbox) -> Any:
    match control:
        case ImageInput(label, examples, optional):
            with gr.Accordion(label, open=False) if optional else gr.Column(min_width=140):
                value = None if optional else str(examples[0])
                image = gr.Image(value, label=label, type="filepath", sources=["upload"], buttons=[], height=200)
                gr.Examples([str(path) for path in examples], image, cache_examples=False, api_visibility="private")
            return image
        case Slider(label, minimum, maximum, value, step):
            return gr.Slider(minimum, maximum, value, step=step, label=label)
        case Choice(label, options, value):
            create = partial(gr.Radio if len(options) <= 8 else gr.Dropdown, label=label)
            choices = [(option or "any", index) for index, option in enumerate(options)]
            return create(choices, value=options.index(value) if value else 0)
        case Checkbox(label, value):
            return gr.Checkbox(value, label=label)


def _read_value(control: Control, component: Any, payload: Any) -> Any:
    """Return the value of `control` that the browser sent."""
    match control:
        case ImageInput():
            return _get_upload_path(payload)
        case Mask():
            return payload
        case Slider(label, minimum, maximum, _, step):
            if not isinstance(payload, int | float) or not minimum <= payload <= maximum:
                raise UserError(f"{label}: enter a number from {minimum:g} to {maximum:g}")
            return type(step)(payload)
        case Choice(_, options):
            return options[component.preprocess(payload) or 0]
        case Checkbox():
            return bool(payload)


def _get_upload_path(payload: dict[str, Any] | None) -> Path | None:
    return Path(payload["path"]) if payload and payload.get("path") else None


def _read_background(payload: dict[str, Any] | None) -> Image.Image | None:
    """Return the image under a mask's canvas. The tab's result reports a bad upload."""
    try:
        return read_upload(path)[0] if (path := _get_upload_path(payload)) else None
    except UserError:
        return None


def _extract_mask(canvas: dict[str, Any] | None) -> Image.Image | None:
    """Return the opacity of the paint on `canvas`, or None if it has none."""
    masks = (layer.getchannel("A") for layer in (canvas or {}).get("layers", []))
    return next((mask for mask in masks if mask.getbbox()), None)
