"""Mathematics above exp and log that families share. Each module becomes a header in csrc/math."""
