"""What the terminal review and the page share: cards, forms and decisions."""
