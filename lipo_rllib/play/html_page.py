"""Renders the page's HTML, and encodes frames for it."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from lipo_rllib.play.participant_session import SessionConfig


def render_page(config: SessionConfig, server_id: str) -> str:
    """Return the page. It reloads itself if it reconnects to a server with another `server_id`."""
    templates = Environment(
        loader=PackageLoader("lipo_rllib.play"), autoescape=True, undefined=StrictUndefined
    )
    run_names = [] if config.blind else list(dict.fromkeys(partner.run for partner in config.partners))
    return templates.get_template("page.html").render(
        config=config,
        instructions=config.instructions,
        run_names=run_names,
        server_id=server_id,
        encode_data_url=encode_data_url,
    )


def encode_data_url(frame: np.ndarray) -> str:
    """Return a `[height, width, 3]` frame as JPEG, since PNG takes longer to encode than to render it."""
    buffer = BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + b64encode(buffer.getvalue()).decode()
