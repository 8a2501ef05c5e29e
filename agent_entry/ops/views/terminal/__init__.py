"""Drawing with rich. Import these modules only once `output.can_draw()` has said yes."""
