"""The one recurrence that every model runs on: cells, a schedule made on the host, and the scan."""
