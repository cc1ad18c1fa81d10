"""What the terminal review and the page share: queues, cards, forms and decisions."""
