"""The operations whose fastest form differs between platforms. `dispatch` explains how a form is chosen."""
