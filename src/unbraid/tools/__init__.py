"""What a request offers: tool definitions, `tool_choice`, and the reading of schemas."""
