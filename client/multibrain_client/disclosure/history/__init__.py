"""What a site remembers of earlier studies, and holds each later one against."""
