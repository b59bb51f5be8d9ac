"""Prints the time from a change of the style strength to its image in a browser, at 512 px.

Run it as `python -m benchmarks.playground`, with the dependency group `browser` and Chromium.
"""

import statistics

from demo_server import launch_browser, serve_demo

STRENGTHS = [index / 20 for index in range(8, 19)]
# Sets the strength as typing does, and resolves when the next result has been decoded.
MEASURE_SCRIPT = """async strength => {
    const getImage = () => document.querySelector(".primary img");
    const input = document.querySelector("[aria-label='number input for Strength']");
    const previousSource = getImage().src, start = performance.now();
    input.value = strength;
    input.dispatchEvent(new Event("input", {bubbles: true}));
    while (!getImage()?.complete || getImage().src == previousSource) await new Promise(x => setTimeout(x, 5));
    return [performance.now() - start, getImage().naturalWidth, getImage().naturalHeight];
}"""


def main() -> None:
    with serve_demo("freq_styletransfer") as (_, url), launch_browser() as browser, browser.new_page() as page:
        page.goto(url)
        page.locator(".primary img").wait_for()
        page.locator(".gallery-item").nth(1).click()  # The content of 512 x 512 pixels.
        page.locator(".primary img[src*=astronaut]").wait_for()
        milliseconds, widths, heights = zip(*(page.evaluate(MEASURE_SCRIPT, x) for x in STRENGTHS), strict=True)
    print(f"{widths[0]}x{heights[0]}: median {statistics.median(milliseconds):.0f} ms, max {max(milliseconds):.0f} ms")


if __name__ == "__main__":
    main()
