"""Streams an answer from each vendor's API, with its SDK as it comes."""

from anthropic import Anthropic
from google import genai
from openai import OpenAI

with Anthropic().messages.stream(model="lab", max_tokens=9, messages=[{"role": "user", "content": "hi"}]) as stream:
    print(stream.get_final_text())

chunks = OpenAI().chat.completions.create(model="lab", messages=[{"role": "user", "content": "hi"}], stream=True)
print("".join(chunk.choices[0].delta.content or "" for chunk in chunks))

with genai.Client() as client:
    print("".join(part.text for part in client.models.generate_content_stream(model="lab", contents="hi")))
