"""Has two SDKs follow a URL that their API gives them."""

import io

from anthropic import Anthropic
from google import genai

for result in Anthropic().messages.batches.results("batch_1"):
    print(result.custom_id)

with genai.Client() as client:
    print(client.files.upload(file=io.BytesIO(b"hello"), config={"mime_type": "text/plain"}).uri)
