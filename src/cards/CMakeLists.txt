longwave_layer(longwave_cards cards.cpp nvidia.cpp)
