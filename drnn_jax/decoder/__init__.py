"""The doubly recurrent decoder of Alvarez-Melis & Jaakkola (2017), its encoder and its searches."""
