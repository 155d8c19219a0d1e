"""What only programs written for smolagents need. The rest of it is in the other modules of this name."""
