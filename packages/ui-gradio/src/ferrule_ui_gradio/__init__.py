"""A web page for chatting with a Ferrule agent."""
